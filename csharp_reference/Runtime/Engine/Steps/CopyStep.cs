using System;
using System.Linq;
using System.Runtime.CompilerServices;
using Gradpack.Kernels;
using Gradpack.Planning;

namespace Gradpack.Steps
{
    /// <summary>Copies between two views of one shape, a matrix at a time.</summary>
    internal sealed unsafe class CopyStep : Step
    {
        private int[] shape = null!, targetStrides = null!, sourceStrides = null!;
        private Operand target, source;
        private KernelSet kernels = null!;

        public CopyStep(View target, View source)
            : base(target, source)
        {
        }

        public override void Link(KernelSet kernels)
        {
            this.kernels = kernels;
            shape = Target.Shape.Where(size => size > 1).ToArray();
            shape = Enumerable.Repeat(1, Math.Max(0, 2 - shape.Length)).Concat(shape).ToArray();
            View to = Squeeze(Target), from = Squeeze(Sources[0]);
            (targetStrides, sourceStrides) = (to.Strides, from.Strides);
            (target, source) = (new Operand(to), new Operand(from));
        }

        [MethodImpl(Jit.Hot)]
        public override void Run(float** banks) => Copy(source.In(banks), target.In(banks), 0);

        private View Squeeze(View view)
        {
            int[] strides = view.Strides.Where((_, axis) => view.Shape[axis] > 1).ToArray();
            return new View(view.Storage, view.Offset, shape, new int[shape.Length - strides.Length].Concat(strides).ToArray());
        }

        [MethodImpl(Jit.Hot)]
        private void Copy(Matrix from, Matrix to, int axis)
        {
            if (axis == shape.Length - 2)
            {
                kernels.Copy(from, to, shape[axis], shape[axis + 1]);
                return;
            }
            for (int i = 0; i < shape[axis]; i++, from.Data += sourceStrides[axis], to.Data += targetStrides[axis])
            {
                Copy(from, to, axis + 1);
            }
        }
    }
}
