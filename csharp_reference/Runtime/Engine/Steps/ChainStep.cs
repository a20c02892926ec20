using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using Gradpack.Kernels;

namespace Gradpack.Steps
{
    /// <summary>Element-wise steps run together, block by block, so that what passes between them stays in the cache.</summary>
    internal sealed unsafe class ChainStep : Step
    {
        public const int BlockLength = 2048;

        private readonly MapStep[] members;
        private readonly int count, stretch;

        /// <param name="rowLength">The row length of the members that are not flat, or 0.</param>
        public ChainStep(MapStep[] members, int rowLength)
            : base(members[^1].Target)
        {
            this.members = members;
            count = Target.Count;
            // No block crosses the end of a stretch: as many whole rows as fit in a block, or else one row.
            stretch = rowLength == 0 ? count : rowLength * Math.Max(1, BlockLength / rowLength);
        }

        public override IEnumerable<Step> Members => members;

        public override void Link(KernelSet kernels) => Array.ForEach(members, member => member.Link(kernels));

        [MethodImpl(Jit.Hot)]
        public override void Run(float** banks)
        {
            for (int first = 0; first < count; first += stretch)
            {
                int end = Math.Min(count, first + stretch);
                for (int start = first; start < end; start += BlockLength)
                {
                    foreach (MapStep member in members)
                    {
                        member.RunBlock(banks, start, Math.Min(BlockLength, end - start));
                    }
                }
            }
        }
    }
}
