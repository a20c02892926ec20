using System.Runtime.CompilerServices;

namespace Gradpack.Kernels
{
    /// <summary>The loops around one element-wise function. Columns that do not fill a vector go to a narrower kernel.</summary>
    internal abstract unsafe class ElementKernel
    {
        public ElementKernel? Narrower { get; set; }

        /// <summary>
        /// Computes <c>matrices[0] = f(matrices[1], ...)</c> from column <paramref name="first"/> on.
        /// Column strides are 1, or 0 for an argument.
        /// </summary>
        public abstract void Map(Matrix* matrices, int rows, int first, int columns);

        /// <summary>Folds each column of the source, whose stride is 1 unless this kernel is scalar, into one value.</summary>
        public abstract void Fold(in Matrix source, int rows, int columns, float* target);
    }

    internal sealed unsafe class ElementKernel<V, S, TFunction, TArity> : ElementKernel
        where V : unmanaged
        where S : struct, ISimd<V>
        where TFunction : struct, IFunction<V>
        where TArity : struct, ICount
    {
        [MethodImpl(Jit.Hot)]
        public override void Map(Matrix* matrices, int rows, int first, int columns)
        {
            S s = default;
            int count = (columns - first) & -s.Width;
            // A repeated value is read from a vector of its copies that the loop does not advance over.
            V repeatedA, repeatedB, repeatedC;
            for (long row = 0; row < rows; row++)
            {
                float* target = matrices[0].At(row, first), end = target + count;
                float* a = Start(matrices + 1, row, first, (float*)&repeatedA), b = a, c = a;
                long stepA = matrices[1].ColumnStride * s.Width, stepB = 0, stepC = 0;
                if (default(TArity).Value > 1)
                {
                    b = Start(matrices + 2, row, first, (float*)&repeatedB);
                    stepB = matrices[2].ColumnStride * s.Width;
                }
                if (default(TArity).Value > 2)
                {
                    c = Start(matrices + 3, row, first, (float*)&repeatedC);
                    stepC = matrices[3].ColumnStride * s.Width;
                }
                for (; target < end; target += s.Width, a += stepA, b += stepB, c += stepC)
                {
                    V x = s.Load(a);
                    V y = default(TArity).Value > 1 ? s.Load(b) : x;
                    V z = default(TArity).Value > 2 ? s.Load(c) : x;
                    s.Store(target, default(TFunction).Apply(x, y, z));
                }
            }
            if (first + count < columns)
            {
                Narrower!.Map(matrices, rows, first + count, columns);
            }
        }

        [MethodImpl(Jit.Hot)]
        public override void Fold(in Matrix source, int rows, int columns, float* target)
        {
            S s = default;
            TFunction f = default;
            long stride = source.RowStride;
            int column = 0;
            for (; column + s.Width <= columns; column += s.Width)
            {
                float* next = source.At(0, column);
                V total = s.Load(next);
                int row = 1;
                // Four rows are combined first, which shortens the chain of dependencies and rounds less.
                for (next += stride; row + 4 <= rows; row += 4, next += 4 * stride)
                {
                    V upper = f.Apply(s.Load(next), s.Load(next + stride), total);
                    V lower = f.Apply(s.Load(next + 2 * stride), s.Load(next + 3 * stride), total);
                    total = f.Apply(total, f.Apply(upper, lower, total), total);
                }
                for (; row < rows; row++, next += stride)
                {
                    total = f.Apply(total, s.Load(next), total);
                }
                s.Store(target + column, total);
            }
            if (column < columns)
            {
                Narrower!.Fold(source.From(0, column), rows, columns - column, target + column);
            }
        }

        [MethodImpl(Jit.Inline)]
        private static float* Start(Matrix* argument, long row, int column, float* repeated)
        {
            float* start = argument->At(row, column);
            if (default(S).Width == 1 || argument->ColumnStride != 0)
            {
                return start;
            }
            default(S).Store(repeated, default(S).Splat(*start));
            return repeated;
        }
    }
}
