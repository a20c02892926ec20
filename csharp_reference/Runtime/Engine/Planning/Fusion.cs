using System.Collections.Generic;
using System.Linq;
using Gradpack.Kernels;
using Gradpack.Steps;

namespace Gradpack.Planning
{
    /// <summary>Merges a step into its reader, where one kernel can do the work of both.</summary>
    internal sealed class Fusion
    {
        private readonly Dictionary<Storage, Step> writers = new Dictionary<Storage, Step>();
        private readonly HashSet<Step> absorbed = new HashSet<Step>();

        public static List<Step> Apply(List<Step> steps)
        {
            foreach (View source in steps.SelectMany(step => step.Sources))
            {
                source.Storage.Readers++;
            }
            var pass = new Fusion();
            return steps.ConvertAll(pass.Visit).FindAll(step => !pass.absorbed.Contains(step));
        }

        private Step Visit(Step step)
        {
            step = step switch
            {
                MapStep map => FuseMaps(map),
                MatMulStep product => FuseGather(product),
                _ => step,
            };
            if (step.Target.IsWhole)
            {
                writers[step.Target.Storage] = step;
            }
            return step;
        }

        private Step FuseMaps(MapStep step)
        {
            for (int side = 0; side < step.Sources.Length; side++)
            {
                View argument = step.Sources[side];
                if (argument.IsWhole && argument.Storage is { IsTemporary: true, Readers: 1 }
                    && writers.GetValueOrDefault(argument.Storage) is MapStep inner && inner.Target.HasShape(argument.Shape))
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

        // The patches of a convolution are many times the size of its image, so they are best never stored whole.
        private Step FuseGather(MatMulStep step)
        {
            View patches = step.Sources[1];
            if (patches.Storage.IsTemporary && writers.GetValueOrDefault(patches.Storage) is GatherStep gather
                && GatheredMatMulStep.TryCreate(step, gather) is Step fused)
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
