using System;
using System.Runtime.CompilerServices;

namespace Gradpack.Kernels
{
    /// <summary>Copies and sums over memory.</summary>
    internal static unsafe class BlockKernels<V, S>
        where V : unmanaged
        where S : struct, ISimd<V>
    {
        private const int TransposedColumns = 128;

        /// <summary>Copies between any two layouts.</summary>
        [MethodImpl(Jit.Hot)]
        public static void Copy(in Matrix source, in Matrix target, int rows, int columns)
        {
            if (source.ColumnStride == 1 && target.ColumnStride == 1)
            {
                float* from = source.Data, to = target.Data;
                for (int row = 0; row < rows; row++, from += source.RowStride, to += target.RowStride)
                {
                    CopyRun(from, to, columns);
                }
            }
            else if (source.ColumnStride == 1 && target.RowStride == 1)
            {
                Transpose(source, target, rows, columns);
            }
            else if (source.RowStride == 1 && target.ColumnStride == 1)
            {
                Transpose(source.Transposed(), target.Transposed(), columns, rows);
            }
            else
            {
                CopyElements(source, target, rows, columns);
            }
        }

        /// <summary>Joins the runs of <paramref name="length"/> floats that begin at each of some offsets.</summary>
        [MethodImpl(Jit.Hot)]
        public static void Gather(float* source, ReadOnlySpan<int> offsets, int length, float* target)
        {
            foreach (int offset in offsets)
            {
                CopyRun(source + offset, target, length);
                target += length;
            }
        }

        /// <summary>The sum of the values, each multiplied by a factor.</summary>
        [MethodImpl(Jit.Hot)]
        public static float Sum(float* values, int count, float factor)
        {
            S s = default;
            V scale = s.Splat(factor), sum0 = default, sum1 = default, sum2 = default, sum3 = default;
            float* end = values + count;
            for (; values + 4 * s.Width <= end; values += 4 * s.Width)
            {
                sum0 = s.MulAdd(s.Load(values), scale, sum0);
                sum1 = s.MulAdd(s.Load(values + s.Width), scale, sum1);
                sum2 = s.MulAdd(s.Load(values + 2 * s.Width), scale, sum2);
                sum3 = s.MulAdd(s.Load(values + 3 * s.Width), scale, sum3);
            }
            for (; values + s.Width <= end; values += s.Width)
            {
                sum0 = s.MulAdd(s.Load(values), scale, sum0);
            }
            float sum = s.Sum(s.Add(s.Add(sum0, sum1), s.Add(sum2, sum3)));
            for (; values < end; values++)
            {
                sum += *values * factor;
            }
            return sum;
        }

        [MethodImpl(Jit.Inline)]
        public static void CopyRun(float* source, float* target, long length)
        {
            S s = default;
            long i = 0;
            for (; i + s.Width <= length; i += s.Width)
            {
                s.Store(target + i, s.Load(source + i));
            }
            for (; i < length; i++)
            {
                target[i] = source[i];
            }
        }

        /// <summary>From a source whose rows are contiguous to a target whose columns are.</summary>
        [MethodImpl(Jit.Hot)]
        private static void Transpose(in Matrix source, in Matrix target, int rows, int columns)
        {
            S s = default;
            int wholeRows = rows & -s.SquareSize, wholeColumns = columns & -s.SquareSize;
            long sourceStride = source.RowStride, targetStride = target.ColumnStride;
            // Going down a few columns at a time fills whole cache lines of the target before leaving them.
            for (int column = 0; column < wholeColumns; column += TransposedColumns)
            {
                int length = Math.Min(TransposedColumns, wholeColumns - column);
                for (int row = 0; row < wholeRows; row += s.SquareSize)
                {
                    float* from = source.At(row, column), end = from + length, to = target.At(row, column);
                    for (; from < end; from += s.SquareSize, to += s.SquareSize * targetStride)
                    {
                        s.TransposeSquare(from, sourceStride, to, targetStride);
                    }
                }
            }
            if (wholeColumns < columns)
            {
                CopyElements(source.From(0, wholeColumns), target.From(0, wholeColumns), wholeRows, columns - wholeColumns);
            }
            if (wholeRows < rows)
            {
                CopyElements(source.From(wholeRows, 0), target.From(wholeRows, 0), rows - wholeRows, columns);
            }
        }

        [MethodImpl(Jit.Hot)]
        private static void CopyElements(in Matrix source, in Matrix target, int rows, int columns)
        {
            if (rows > columns)
            {
                CopyElements(source.Transposed(), target.Transposed(), columns, rows);
                return;
            }
            long sourceStep = source.ColumnStride, targetStep = target.ColumnStride;
            for (int row = 0; row < rows; row++)
            {
                float* from = source.At(row, 0), to = target.At(row, 0);
                for (int left = columns; left > 0; left--, from += sourceStep, to += targetStep)
                {
                    *to = *from;
                }
            }
        }
    }
}
