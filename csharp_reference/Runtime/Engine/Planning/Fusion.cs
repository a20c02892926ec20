using System;
using System.Collections.Generic;
using System.Linq;
using Gradpack.Kernels;
using Gradpack.Steps;

namespace Gradpack.Planning
{
    /// <summary>Merges a step into its reader, where one kernel can do the work of both.</summary>
    internal sealed class Fusion
    {
        // Smaller patches stay in the cache as they are.
        private const int SmallestPatches = 1 << 17;

        private readonly KernelSet kernels;
        private readonly Dictionary<Storage, Step> writers = new Dictionary<Storage, Step>();
        private readonly HashSet<Step> absorbed = new HashSet<Step>();

        private Fusion(KernelSet kernels) => this.kernels = kernels;

        public static List<Step> Apply(List<Step> steps, KernelSet kernels)
        {
            foreach (View source in steps.SelectMany(step => step.Sources))
            {
                source.Storage.Readers++;
            }
            var pass = new Fusion(kernels);
            // Biases go last, once each has taken in any ReLU that follows it.
            return pass.Rewrite(pass.Rewrite(steps, pass.FuseWithWriters), step => step is MapStep map ? pass.FuseBias(map) : step);
        }

        private static bool HasRows(View matrix) => matrix.Strides[1] == 1;

        private static bool IsRowsAndNumber(MapStep step) => HasRows(step.Sources[0]) && step.Sources[1].IsUniform;

        private List<Step> Rewrite(List<Step> steps, Func<Step, Step> fuse)
        {
            var rewritten = new List<Step>();
            foreach (Step original in steps)
            {
                Step step = fuse(original);
                rewritten.Add(step);
                if (step.Target.IsWhole)
                {
                    writers[step.Target.Storage] = step;
                }
            }
            return rewritten.FindAll(step => !absorbed.Contains(step));
        }

        private Step FuseWithWriters(Step step) => step switch
        {
            MapStep map => FuseAverage(FusePair(map)),
            MatMulStep product => FuseGather(product),
            _ => step,
        };

        private MapStep FusePair(MapStep step)
        {
            for (int side = 0; side < step.Sources.Length; side++)
            {
                if (SoleWriter(step.Sources[side]) is MapStep inner)
                {
                    View[] x = inner.Sources;
                    MapStep? fused = (step.Op, inner.Op) switch
                    {
                        (Op.Add, Op.Mul) => new MapStep(Op.MulAdd, step.Target, x[0], x[1], step.Sources[1 - side]),
                        (Op.Sub, Op.Mul) when side == 1 => new MapStep(Op.MulSub, step.Target, x[0], x[1], step.Sources[0]),
                        (Op.Add, Op.Sqrt) => new MapStep(Op.SqrtAdd, step.Target, x[0], step.Sources[1 - side]),
                        (Op.Mul, Op.Less) => new MapStep(Op.MulLess, step.Target, step.Sources[1 - side], x[0], x[1]),
                        (Op.Relu, Op.Add) => new MapStep(Op.AddRelu, step.Target, x[0], x[1]),
                        _ => null,
                    };
                    if (fused != null)
                    {
                        absorbed.Add(inner);
                        return fused;
                    }
                }
            }
            return step;
        }

        private MapStep FuseAverage(MapStep step)
        {
            View[] x = step.Sources;
            if (step.Op == Op.MulAdd && IsRowsAndNumber(step) && SoleWriter(x[2]) is MapStep { Op: Op.Mul } scaled && IsRowsAndNumber(scaled))
            {
                absorbed.Add(scaled);
                (View b, View q) = (scaled.Sources[0], scaled.Sources[1]);
                if (SoleWriter(b) is MapStep { Op: Op.Mul } product && product.Sources.All(HasRows))
                {
                    absorbed.Add(product);
                    return new MapStep(Op.BlendProduct, step.Target, x[1], q, x[0], product.Sources[0], product.Sources[1]);
                }
                return new MapStep(Op.Blend, step.Target, x[1], q, x[0], b);
            }
            if (step.Op == Op.MulSub && IsRowsAndNumber(step) && HasRows(x[2])
                && SoleWriter(x[0]) is MapStep { Op: Op.Div } quotient && HasRows(quotient.Sources[0])
                && SoleWriter(quotient.Sources[1]) is MapStep { Op: Op.SqrtAdd } root && IsRowsAndNumber(root))
            {
                absorbed.Add(quotient);
                absorbed.Add(root);
                return new MapStep(Op.SubOverRoot, step.Target, x[1], root.Sources[1], x[2], quotient.Sources[0], root.Sources[0]);
            }
            return step;
        }

        private Step FuseBias(MapStep step)
        {
            for (int side = 0; side < 2 && step.Op is Op.Add or Op.AddRelu; side++)
            {
                if (SoleWriter(step.Sources[side]) is MatMulStep { HasBias: false } product && HasRows(step.Sources[1 - side]))
                {
                    absorbed.Add(product);
                    return new MatMulStep(step.Target, product.Sources[0], product.Sources[1], step.Sources[1 - side], step.Op == Op.AddRelu);
                }
            }
            return step;
        }

        /// <summary>The step that computes an argument, if nothing else needs its result.</summary>
        private Step? SoleWriter(View argument) =>
            argument.IsWhole && argument.Storage is { IsTemporary: true, Readers: 1 }
            && writers.GetValueOrDefault(argument.Storage) is Step writer && writer.Target.HasShape(argument.Shape)
                ? writer
                : null;

        // The patches of a convolution are many times the size of its image, so they are best never stored whole.
        private Step FuseGather(MatMulStep step)
        {
            View patches = step.Sources[1];
            if (patches.Storage.IsTemporary && writers.GetValueOrDefault(patches.Storage) is GatherStep gather
                && gather.Target.Shape[0] == 1 && patches.Count >= SmallestPatches
                && (IndexedMatMulStep.TryCreate(step, gather, kernels) ?? GatheredMatMulStep.TryCreate(step, gather)) is Step fused)
            {
                gather.Sources[0].Storage.Readers++;
                if (--patches.Storage.Readers == 0)
                {
                    absorbed.Add(gather);
                }
                return fused;
            }
            return step;
        }
    }
}
