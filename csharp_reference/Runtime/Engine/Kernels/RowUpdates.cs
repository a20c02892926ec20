using System;
using System.Runtime.CompilerServices;

namespace Gradpack.Kernels
{
    /// <summary>
    /// Adds four rows of B at a time into two rows of C, in memory. Mono keeps no vector in a register from one pass of
    /// a loop to the next, so there this is several times faster than a tile of running sums.
    /// </summary>
    internal readonly unsafe struct RowUpdates<V, S> : IPanelKernel
        where V : unmanaged
        where S : struct, ISimd<V>
    {
        public int PanelVectors(int vectorsLeft) => Math.Min(vectorsLeft, Product.MaxPanelWidth / default(S).Width);

        [MethodImpl(Jit.Hot)]
        public void Multiply(in Product part)
        {
            for (int row = 0; row < part.Rows && !part.Accumulate; row++)
            {
                new Span<float>(part.C.At(row, 0), part.Columns).Clear();
            }
            int pairedRows = part.Rows & -2, groupedDepth = part.Depth & -4;
            for (int row = 0; row < part.Rows; row++)
            {
                if (row < pairedRows && row % 2 == 0)
                {
                    AddToPair(part, row, groupedDepth);
                }
                AddToRow(part, row, row < pairedRows ? groupedDepth : 0);
            }
        }

        [MethodImpl(Jit.Hot)]
        private static void AddToPair(in Product part, int row, int depth)
        {
            S s = default;
            long stepA = part.A.ColumnStride, stepB = part.B.RowStride, stepC = part.C.RowStride;
            float* start = part.C.At(row, 0), end = start + part.Columns;
            for (int k = 0; k < depth; k += 4)
            {
                float* a = part.A.At(row, k), b = part.B.At(k, 0);
                V x0 = s.Splat(a[0]), x1 = s.Splat(a[stepA]), x2 = s.Splat(a[2 * stepA]), x3 = s.Splat(a[3 * stepA]);
                a += part.A.RowStride;
                V y0 = s.Splat(a[0]), y1 = s.Splat(a[stepA]), y2 = s.Splat(a[2 * stepA]), y3 = s.Splat(a[3 * stepA]);
                for (float* c = start; c < end; c += s.Width, b += s.Width)
                {
                    float* lower = b + (stepB + stepB), next = c + stepC;
                    V b0 = s.Load(b), b1 = s.Load(b + stepB), b2 = s.Load(lower), b3 = s.Load(lower + stepB);
                    s.Store(c, s.MulAdd(x3, b3, s.MulAdd(x2, b2, s.MulAdd(x1, b1, s.MulAdd(x0, b0, s.Load(c))))));
                    s.Store(next, s.MulAdd(y3, b3, s.MulAdd(y2, b2, s.MulAdd(y1, b1, s.MulAdd(y0, b0, s.Load(next))))));
                }
            }
        }

        [MethodImpl(Jit.Hot)]
        private static void AddToRow(in Product part, int row, int firstTerm)
        {
            S s = default;
            float* start = part.C.At(row, 0), end = start + part.Columns;
            for (int k = firstTerm; k < part.Depth; k++)
            {
                V x = s.Splat(*part.A.At(row, k));
                for (float* c = start, b = part.B.At(k, 0); c < end; c += s.Width, b += s.Width)
                {
                    s.Store(c, s.MulAdd(x, s.Load(b), s.Load(c)));
                }
            }
        }
    }
}
