using System.Runtime.CompilerServices;
using Gradpack.Kernels;
using Gradpack.Planning;

namespace Gradpack.Steps
{
    /// <summary>A matrix product of views, done whichever way costs least for their shapes and layouts.</summary>
    internal sealed unsafe class MatMulStep : Step
    {
        private Operand c, a, b;
        private int rows, columns, depth;
        private bool byDots;
        private KernelSet kernels = null!;

        public MatMulStep(View target, View a, View b)
            : base(target, a, b)
        {
        }

        public override void Link(KernelSet kernels)
        {
            this.kernels = kernels;
            View[] direct = Views, transposed = { Target.Permute(1, 0), Sources[1].Permute(1, 0), Sources[0].Permute(1, 0) };
            double directCost = OuterCost(direct), transposedCost = OuterCost(transposed);
            byDots = DotCost(direct) < System.Math.Min(directCost, transposedCost);
            // Dot products go over A once for every few columns of B, so A should be the smaller.
            bool transpose = byDots ? Sources[0].Count > Sources[1].Count : transposedCost < directCost;
            View[] chosen = transpose ? transposed : direct;
            (c, a, b) = (new Operand(chosen[0]), new Operand(chosen[1]), new Operand(chosen[2]));
            (rows, columns, depth) = Sizes(chosen);
        }

        [MethodImpl(Jit.Hot)]
        public override void Run(float** banks)
        {
            var product = new Product
            {
                A = a.In(banks),
                B = b.In(banks),
                C = c.In(banks),
                Rows = rows,
                Columns = columns,
                Depth = depth,
                Workspace = banks[Storage.ScratchBank],
            };
            if (byDots)
            {
                kernels.MultiplyDot(product);
            }
            else
            {
                kernels.MultiplyOuter(product);
            }
        }

        private static (int Rows, int Columns, int Depth) Sizes(View[] views) => (views[0].Shape[0], views[0].Shape[1], views[1].Shape[1]);

        // Costs are rough counts of cycles, for a core that starts two multiply-adds in each.
        private double DotCost(View[] views)
        {
            (int m, int n, int k) = Sizes(views);
            return views[1].Strides[1] == 1 && views[2].Strides[0] == 1
                ? (double)m * n * (0.6 * (k / kernels.Width) + 3 + 2 * (k % kernels.Width))
                : double.PositiveInfinity;
        }

        private double OuterCost(View[] views)
        {
            (int m, int n, int k) = Sizes(views);
            int vectors = (n + kernels.Width - 1) / kernels.Width;
            double perVector = vectors == 1 || m == 1 ? 0.8 : 0.5;
            return perVector * m * k * vectors + RepackCost(views[2]) + RepackCost(views[0]);
        }

        /// <summary>The cost of moving a matrix to or from rows of whole vectors.</summary>
        private double RepackCost(View view)
        {
            (int m, int n) = (view.Shape[0], view.Shape[1]);
            if (view.Strides[1] == 1)
            {
                return (double)m * (n % kernels.Width);
            }
            double inSquares = kernels.Width > 1 ? (m & -8) * (n & -8) : 0;
            return 0.25 * inSquares + (view.Count - inSquares);
        }
    }
}
