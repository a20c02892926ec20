using System;
using System.Runtime.CompilerServices;

namespace Gradpack.Kernels
{
    /// <summary>
    /// Running averages and the steps taken from them, of which optimisers and target networks are made. Each function
    /// takes two single numbers, p and q, and then two or three matrices. It rounds as the steps that it replaces would.
    /// </summary>
    internal static unsafe class Averages<V, S>
        where V : unmanaged
        where S : struct, ISimd<V>
    {
        private interface IWeighted
        {
            V Apply(V p, V q, V a, V b, V c);
        }

        public static ElementKernel? Find(Op op) => op switch
        {
            Op.Blend => new Kernel<Blend, Two>(),
            Op.BlendProduct => new Kernel<BlendProduct, Three>(),
            Op.SubOverRoot => new Kernel<SubOverRoot, Three>(),
            _ => null,
        };

        private struct Blend : IWeighted
        {
            [MethodImpl(Jit.Inline)]
            public V Apply(V p, V q, V a, V b, V c) => default(S).MulAdd(a, p, default(S).Mul(b, q));
        }

        private struct BlendProduct : IWeighted
        {
            [MethodImpl(Jit.Inline)]
            public V Apply(V p, V q, V a, V b, V c) => default(S).MulAdd(a, p, default(S).Mul(default(S).Mul(b, c), q));
        }

        private struct SubOverRoot : IWeighted
        {
            [MethodImpl(Jit.Inline)]
            public V Apply(V p, V q, V a, V b, V c) => default(S).Sub(a, default(S).Mul(default(S).Div(b, default(S).Add(default(S).Sqrt(c), q)), p));
        }

        private sealed class Kernel<TFunction, TMatrices> : ElementKernel
            where TFunction : struct, IWeighted
            where TMatrices : struct, ICount
        {
            [MethodImpl(Jit.Hot)]
            public override void Map(Matrix* matrices, int rows, int columns)
            {
                S s = default;
                TFunction f = default;
                V p = s.Splat(*matrices[1].Data), q = s.Splat(*matrices[2].Data);
                for (int row = 0; row < rows; row++)
                {
                    byte* target = (byte*)matrices[0].At(row, 0), a = (byte*)matrices[3].At(row, 0), b = (byte*)matrices[4].At(row, 0);
                    byte* c = (byte*)matrices[2 + default(TMatrices).Value].At(row, 0);
                    // As in any map, a ragged row ends with a vector that overlaps the one before it.
                    for (long i = 0, end = (long)columns * sizeof(float), last = end - sizeof(V); i < end;)
                    {
                        for (i = i < last ? i : last; i <= last; i += sizeof(V))
                        {
                            *(V*)(target + i) = f.Apply(p, q, *(V*)(a + i), *(V*)(b + i), *(V*)(c + i));
                        }
                    }
                }
            }

            public override void Fold(in Matrix source, int rows, int columns, float* target) => throw new NotSupportedException();
        }
    }
}
