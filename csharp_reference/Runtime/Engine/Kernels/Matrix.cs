using System.Runtime.CompilerServices;

namespace Gradpack.Kernels
{
    /// <summary>Floats in pinned memory. A stride of 0 repeats a row or a column.</summary>
    internal unsafe struct Matrix
    {
        public float* Data;
        public long RowStride, ColumnStride;

        [MethodImpl(Jit.Inline)]
        public Matrix(float* data, long rowStride, long columnStride)
        {
            Data = data;
            RowStride = rowStride;
            ColumnStride = columnStride;
        }

        [MethodImpl(Jit.Inline)]
        public readonly float* At(long row, long column) => Data + row * RowStride + column * ColumnStride;

        [MethodImpl(Jit.Inline)]
        public readonly Matrix From(long row, long column) => new Matrix(At(row, column), RowStride, ColumnStride);

        [MethodImpl(Jit.Inline)]
        public readonly Matrix Transposed() => new Matrix(Data, ColumnStride, RowStride);
    }
}
