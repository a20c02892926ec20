using System;
using System.Runtime.CompilerServices;

namespace Gradpack.Kernels
{
    /// <summary>The functions that every vector type has.</summary>
    internal static class Arithmetic<V, S>
        where V : unmanaged
        where S : struct, ISimd<V>
    {
        public static ElementKernel? Find(Op op) => op switch
        {
            Op.Copy => new ElementKernel<V, S, Copy, One>(),
            Op.Add => new ElementKernel<V, S, Add, Two>(),
            Op.Sub => new ElementKernel<V, S, Sub, Two>(),
            Op.Mul => new ElementKernel<V, S, Mul, Two>(),
            Op.Div => new ElementKernel<V, S, Div, Two>(),
            Op.Sqrt => new ElementKernel<V, S, Sqrt, One>(),
            Op.MulAdd => new ElementKernel<V, S, MulAdd, Three>(),
            Op.MulSub => new ElementKernel<V, S, MulSub, Three>(),
            Op.SqrtAdd => new ElementKernel<V, S, SqrtAdd, Two>(),
            Op.Relu => new ElementKernel<V, S, Relu, One>(),
            Op.AddRelu => new ElementKernel<V, S, AddRelu, Two>(),
            Op.Less => new ElementKernel<V, S, Less, Two>(),
            Op.MulLess => new ElementKernel<V, S, MulLess, Three>(),
            _ => Averages<V, S>.Find(op),
        };

        private struct Copy : IFunction<V> { [MethodImpl(Jit.Inline)] public V Apply(V a, V b, V c) => a; }

        private struct Add : IFunction<V> { [MethodImpl(Jit.Inline)] public V Apply(V a, V b, V c) => default(S).Add(a, b); }

        private struct Sub : IFunction<V> { [MethodImpl(Jit.Inline)] public V Apply(V a, V b, V c) => default(S).Sub(a, b); }

        private struct Mul : IFunction<V> { [MethodImpl(Jit.Inline)] public V Apply(V a, V b, V c) => default(S).Mul(a, b); }

        private struct Div : IFunction<V> { [MethodImpl(Jit.Inline)] public V Apply(V a, V b, V c) => default(S).Div(a, b); }

        private struct Sqrt : IFunction<V> { [MethodImpl(Jit.Inline)] public V Apply(V a, V b, V c) => default(S).Sqrt(a); }

        private struct Relu : IFunction<V> { [MethodImpl(Jit.Inline)] public V Apply(V a, V b, V c) => default(S).Relu(a); }

        private struct AddRelu : IFunction<V> { [MethodImpl(Jit.Inline)] public V Apply(V a, V b, V c) => default(S).Relu(default(S).Add(a, b)); }

        private struct MulSub : IFunction<V> { [MethodImpl(Jit.Inline)] public V Apply(V a, V b, V c) => default(S).Sub(c, default(S).Mul(a, b)); }

        private struct SqrtAdd : IFunction<V> { [MethodImpl(Jit.Inline)] public V Apply(V a, V b, V c) => default(S).Add(default(S).Sqrt(a), b); }

        private struct Less : IFunction<V> { [MethodImpl(Jit.Inline)] public V Apply(V a, V b, V c) => default(S).Less(a, b); }

        private struct MulLess : IFunction<V> { [MethodImpl(Jit.Inline)] public V Apply(V a, V b, V c) => default(S).Mul(a, default(S).Less(b, c)); }

        private struct MulAdd : IFunction<V> { [MethodImpl(Jit.Inline)] public V Apply(V a, V b, V c) => default(S).MulAdd(a, b, c); }
    }

    /// <summary>Functions that choose. Those that return a number pass NaN on, so that divergence cannot hide.</summary>
    internal static class Choices<V, S>
        where V : unmanaged
        where S : struct, ISelect<V>
    {
        public static ElementKernel? Find(Op op) => op switch
        {
            Op.Abs => new ElementKernel<V, S, Abs, One>(),
            Op.Sign => new ElementKernel<V, S, Sign, One>(),
            Op.Min => new ElementKernel<V, S, Min, Two>(),
            Op.Max => new ElementKernel<V, S, Max, Two>(),
            Op.Equal => new ElementKernel<V, S, Equal, Two>(),
            Op.Where => new ElementKernel<V, S, Where, Three>(),
            Op.LeakyRelu => new ElementKernel<V, S, LeakyRelu, Two>(),
            _ => Arithmetic<V, S>.Find(op),
        };

        private struct Abs : IFunction<V> { [MethodImpl(Jit.Inline)] public V Apply(V a, V b, V c) => default(S).Abs(a); }

        private struct Where : IFunction<V> { [MethodImpl(Jit.Inline)] public V Apply(V a, V b, V c) => default(S).IfEqual(a, default, c, b); }

        private struct LeakyRelu : IFunction<V>
        {
            [MethodImpl(Jit.Inline)]
            public V Apply(V a, V b, V c) => default(S).IfLess(a, default, default(S).Mul(a, b), a);
        }

        private struct Sign : IFunction<V>
        {
            [MethodImpl(Jit.Inline)]
            public V Apply(V a, V b, V c) =>
                default(S).IfLess(default, a, default(S).Splat(1), default(S).IfLess(a, default, default(S).Splat(-1), a));
        }

        private struct Min : IFunction<V>
        {
            [MethodImpl(Jit.Inline)]
            public V Apply(V a, V b, V c) => default(S).IfEqual(b, b, default(S).IfLess(b, a, b, a), b);
        }

        private struct Max : IFunction<V>
        {
            [MethodImpl(Jit.Inline)]
            public V Apply(V a, V b, V c) => default(S).IfEqual(b, b, default(S).IfLess(a, b, b, a), b);
        }

        private struct Equal : IFunction<V>
        {
            [MethodImpl(Jit.Inline)]
            public V Apply(V a, V b, V c) => default(S).IfEqual(a, b, default(S).Splat(1), default);
        }
    }

    /// <summary>Every function, one float at a time.</summary>
    internal static class ScalarFunctions
    {
        public static ElementKernel? Find(Op op) => op switch
        {
            Op.Exp => new ElementKernel<float, Scalar, Exp, One>(),
            Op.Log => new ElementKernel<float, Scalar, Log, One>(),
            Op.Tanh => new ElementKernel<float, Scalar, Tanh, One>(),
            Op.Sigmoid => new ElementKernel<float, Scalar, Sigmoid, One>(),
            Op.Pow => new ElementKernel<float, Scalar, Pow, Two>(),
            Op.Floor => new ElementKernel<float, Scalar, Floor, One>(),
            Op.Ceil => new ElementKernel<float, Scalar, Ceil, One>(),
            Op.Round => new ElementKernel<float, Scalar, Round, One>(),
            Op.Sin => new ElementKernel<float, Scalar, Sin, One>(),
            Op.Cos => new ElementKernel<float, Scalar, Cos, One>(),
            _ => Choices<float, Scalar>.Find(op),
        };

        private struct Exp : IFunction<float> { public float Apply(float a, float b, float c) => MathF.Exp(a); }

        private struct Log : IFunction<float> { public float Apply(float a, float b, float c) => MathF.Log(a); }

        private struct Tanh : IFunction<float> { public float Apply(float a, float b, float c) => MathF.Tanh(a); }

        private struct Sigmoid : IFunction<float> { public float Apply(float a, float b, float c) => 1 / (1 + MathF.Exp(-a)); }

        private struct Pow : IFunction<float> { public float Apply(float a, float b, float c) => MathF.Pow(a, b); }

        private struct Floor : IFunction<float> { public float Apply(float a, float b, float c) => MathF.Floor(a); }

        private struct Ceil : IFunction<float> { public float Apply(float a, float b, float c) => MathF.Ceiling(a); }

        private struct Round : IFunction<float> { public float Apply(float a, float b, float c) => MathF.Round(a); }

        private struct Sin : IFunction<float> { public float Apply(float a, float b, float c) => MathF.Sin(a); }

        private struct Cos : IFunction<float> { public float Apply(float a, float b, float c) => MathF.Cos(a); }
    }
}
