#if NET
using System.Runtime.CompilerServices;
using System.Runtime.Intrinsics;
using System.Runtime.Intrinsics.X86;

namespace Gradpack.Kernels
{
    /// <summary>AVX-512.</summary>
    internal readonly unsafe struct Simd512 : IBits<Vector512<float>>
    {
        public int Width => 16;

        public int SquareSize => 8;

        [MethodImpl(Jit.Inline)] public Vector512<float> Load(float* source) => Vector512.Load(source);

        [MethodImpl(Jit.Inline)] public void Store(float* target, Vector512<float> value) => value.Store(target);

        [MethodImpl(Jit.Inline)] public Vector512<float> Splat(float value) => Vector512.Create(value);

        [MethodImpl(Jit.Inline)] public Vector512<float> Add(Vector512<float> a, Vector512<float> b) => a + b;

        [MethodImpl(Jit.Inline)] public Vector512<float> Sub(Vector512<float> a, Vector512<float> b) => a - b;

        [MethodImpl(Jit.Inline)] public Vector512<float> Mul(Vector512<float> a, Vector512<float> b) => a * b;

        [MethodImpl(Jit.Inline)] public Vector512<float> Div(Vector512<float> a, Vector512<float> b) => a / b;

        [MethodImpl(Jit.Inline)]
        public Vector512<float> MulAdd(Vector512<float> a, Vector512<float> b, Vector512<float> c) =>
            Avx512F.FusedMultiplyAdd(a, b, c);

        [MethodImpl(Jit.Inline)] public Vector512<float> Sqrt(Vector512<float> a) => Vector512.Sqrt(a);

        [MethodImpl(Jit.Inline)] public Vector512<float> Relu(Vector512<float> a) => IfLess(a, default, default, a);

        [MethodImpl(Jit.Inline)] public Vector512<float> Less(Vector512<float> a, Vector512<float> b) => Vector512.LessThan(a, b) & Splat(1);

        [MethodImpl(Jit.Inline)] public float Sum(Vector512<float> a) => default(Simd256).Sum(a.GetLower() + a.GetUpper());

        [MethodImpl(Jit.Inline)] public Vector512<float> Abs(Vector512<float> a) => Vector512.Abs(a);

        [MethodImpl(Jit.Inline)]
        public Vector512<float> IfLess(Vector512<float> a, Vector512<float> b, Vector512<float> then, Vector512<float> otherwise) =>
            Vector512.ConditionalSelect(Vector512.LessThan(a, b), then, otherwise);

        [MethodImpl(Jit.Inline)]
        public Vector512<float> IfEqual(Vector512<float> a, Vector512<float> b, Vector512<float> then, Vector512<float> otherwise) =>
            Vector512.ConditionalSelect(Vector512.Equals(a, b), then, otherwise);

        [MethodImpl(Jit.Inline)] public Vector512<float> AddBits(Vector512<float> a, Vector512<float> b) => (a.AsInt32() + b.AsInt32()).AsSingle();

        [MethodImpl(Jit.Inline)] public Vector512<float> SubBits(Vector512<float> a, Vector512<float> b) => (a.AsInt32() - b.AsInt32()).AsSingle();

        [MethodImpl(Jit.Inline)] public Vector512<float> IntoExponent(Vector512<float> a) => (a.AsInt32() << 23).AsSingle();

        [MethodImpl(Jit.Inline)] public Vector512<float> FromExponent(Vector512<float> a) => (a.AsInt32() >> 23).AsSingle();

        [MethodImpl(Jit.Inline)]
        public void TransposeSquare(float* source, long sourceStride, float* target, long targetStride) =>
            default(Simd256).TransposeSquare(source, sourceStride, target, targetStride);
    }
}
#endif
