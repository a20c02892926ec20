using System.Runtime.CompilerServices;
using Gradpack.Kernels;
using Gradpack.Planning;

namespace Gradpack.Steps
{
    /// <summary>A matrix product of views, so a transposed operand needs no step of its own.</summary>
    internal sealed unsafe class MatMulStep : Step
    {
        private readonly int columns;
        private Operand c, a, b;
        private Multiplier multiplier = null!;

        public MatMulStep(View target, View a, View b)
            : base(target, a, b)
        {
            columns = target.Shape[1];
        }

        public override void Link(KernelSet kernels)
        {
            (c, a, b) = (new Operand(Target), new Operand(Sources[0]), new Operand(Sources[1]));
            multiplier = new Multiplier(kernels, Target, Sources[0], Sources[1]);
        }

        [MethodImpl(Jit.Hot)]
        public override void Run(float** banks) => multiplier.Multiply(c.In(banks), a.In(banks), b.In(banks), columns, banks);
    }
}
