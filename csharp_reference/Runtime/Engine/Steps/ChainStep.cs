using System;
using System.Collections.Generic;
using System.Linq;
using System.Runtime.CompilerServices;
using Gradpack.Kernels;

namespace Gradpack.Steps
{
    /// <summary>Element-wise steps run together, block by block, so that what passes between them stays in the cache.</summary>
    internal sealed unsafe class ChainStep : Step
    {
        public const int BlockLength = 2048;

        private const int Line = Planning.MemoryLayout.Alignment;

        private readonly MapStep[] members;

        /// <summary>Where each block begins, and then where the last ends.</summary>
        private readonly int[] bounds;

        /// <param name="rowLength">The row length of the members that are not flat, or 0.</param>
        public ChainStep(MapStep[] members, int rowLength)
            : base(members[^1].Target)
        {
            this.members = members;
            bounds = BlockStarts(Target.Count, rowLength == 0 ? Target.Count : rowLength).Append(Target.Count).ToArray();
        }

        public override IEnumerable<Step> Members => members;

        public override void Link(KernelSet kernels) => Array.ForEach(members, member => member.Link(kernels));

        [MethodImpl(Jit.Hot)]
        public override void Run(float** banks)
        {
            for (int block = 1; block < bounds.Length; block++)
            {
                foreach (MapStep member in members)
                {
                    member.RunBlock(banks, bounds[block - 1], bounds[block] - bounds[block - 1]);
                }
            }
        }

        /// <summary>Blocks are whole rows or parts of one row, and nearly equal, so that none is shorter than a vector.</summary>
        private static IEnumerable<int> BlockStarts(int count, int rowLength)
        {
            int rows = count / rowLength;
            return rowLength <= BlockLength
                ? Divide(rows, BlockLength / rowLength).Select(row => row * rowLength)
                : Enumerable.Range(0, rows).SelectMany(row =>
                    Divide((rowLength + Line - 1) / Line, BlockLength / Line).Select(line => row * rowLength + line * Line));
        }

        /// <summary>The starts of the fewest nearly equal parts that are no longer than a limit.</summary>
        private static IEnumerable<int> Divide(int length, int limit)
        {
            int parts = (length + limit - 1) / limit;
            return Enumerable.Range(0, parts).Select(part => (int)((long)length * part / parts));
        }
    }
}
