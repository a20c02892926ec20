using System;
using System.Runtime.CompilerServices;
using Gradpack.Kernels;
using Gradpack.Planning;

namespace Gradpack.Steps
{
    /// <summary>A step along the middle axis of a contiguous [outer, size, inner] tensor.</summary>
    internal abstract class AxisStep : Step
    {
        protected readonly int outer, size, inner;
        protected Operand target, source;
        protected KernelSet kernels = null!;

        protected AxisStep(View target, View source)
            : base(target, source)
        {
            (outer, size, inner) = Shapes.Around(source.Shape, 1);
        }

        public override void Link(KernelSet kernels)
        {
            this.kernels = kernels;
            (target, source) = (new Operand(Target), new Operand(Sources[0]));
        }
    }

    internal sealed unsafe class ReduceStep : AxisStep
    {
        private const int ShortestVectorSum = 16;

        private readonly Op op;
        private ElementKernel kernel = null!;

        public ReduceStep(Op op, View target, View source)
            : base(target, source)
        {
            this.op = op;
        }

        public override void Link(KernelSet kernels)
        {
            base.Link(kernels);
            kernel = kernels.Kernel(op, inner);
        }

        [MethodImpl(Jit.Hot)]
        public override void Run(float** banks)
        {
            float* from = source.Start(banks), to = target.Start(banks);
            if (inner > 1)
            {
                for (int i = 0; i < outer; i++, from += size * inner, to += inner)
                {
                    kernel.Fold(new Matrix(from, inner, 1), size, inner, to);
                }
            }
            else if (op == Op.Add && size >= ShortestVectorSum)
            {
                for (int i = 0; i < outer; i++, from += size)
                {
                    to[i] = kernels.Sum(from, size, 1);
                }
            }
            else
            {
                kernel.Fold(new Matrix(from, 1, size), size, outer, to);
            }
        }
    }

    /// <summary>The index of the first maximum.</summary>
    internal sealed unsafe class ArgMaxStep : AxisStep
    {
        public ArgMaxStep(View target, View source)
            : base(target, source)
        {
        }

        [MethodImpl(Jit.Hot)]
        public override void Run(float** banks)
        {
            float* from = source.Start(banks), to = target.Start(banks);
            for (int i = 0; i < outer; i++, from += size * inner)
            {
                for (int column = 0; column < inner; column++)
                {
                    int best = 0;
                    for (int k = 1; k < size; k++)
                    {
                        best = from[k * inner + column] > from[best * inner + column] ? k : best;
                    }
                    *to++ = best;
                }
            }
        }
    }

    internal sealed unsafe class GatherStep : AxisStep
    {
        private readonly int[] offsets;

        public GatherStep(View target, View source, int[] indices)
            : base(target, source)
        {
            offsets = Array.ConvertAll(indices, index => index * inner);
        }

        /// <summary>Where in the source each gathered run begins.</summary>
        public int[] Offsets => offsets;

        public int RunLength => inner;

        [MethodImpl(Jit.Hot)]
        public override void Run(float** banks)
        {
            float* from = source.Start(banks), to = target.Start(banks);
            for (int i = 0; i < outer; i++, from += size * inner, to += offsets.Length * inner)
            {
                kernels.Gather(from, offsets, inner, to);
            }
        }
    }
}
