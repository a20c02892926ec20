using System.Collections.Generic;
using System.Linq;
using Gradpack.Kernels;
using Gradpack.Steps;

namespace Gradpack.Planning
{
    /// <summary>Merges a step into its only reader, where one kernel can do the work of both.</summary>
    internal static class Fusion
    {
        public static List<Step> Apply(List<Step> steps)
        {
            foreach (View source in steps.SelectMany(step => step.Sources))
            {
                source.Storage.Readers++;
            }
            var writers = new Dictionary<Storage, Step>();
            var merged = new HashSet<Step>();
            for (int i = 0; i < steps.Count; i++)
            {
                if (steps[i] is MapStep map && FuseMaps(map, writers) is (Step fused, Step absorbed))
                {
                    steps[i] = fused;
                    merged.Add(absorbed);
                }
                if (steps[i].Target.IsWhole)
                {
                    writers[steps[i].Target.Storage] = steps[i];
                }
            }
            return steps.FindAll(step => !merged.Contains(step));
        }

        private static (Step Fused, Step Absorbed)? FuseMaps(MapStep step, Dictionary<Storage, Step> writers)
        {
            for (int side = 0; side < 2 && step.Op is Op.Add or Op.Mul; side++)
            {
                View argument = step.Sources[side], other = step.Sources[1 - side];
                if (argument.IsWhole && argument.Storage is { IsTemporary: true, Readers: 1 }
                    && writers.GetValueOrDefault(argument.Storage) is MapStep inner && inner.Target.HasShape(argument.Shape))
                {
                    switch (step.Op, inner.Op)
                    {
                        case (Op.Add, Op.Mul):
                            return (new MapStep(Op.MulAdd, step.Target, inner.Sources[0], inner.Sources[1], other), inner);
                        case (Op.Mul, Op.Less):
                            return (new MapStep(Op.MulLess, step.Target, other, inner.Sources[0], inner.Sources[1]), inner);
                    }
                }
            }
            return null;
        }
    }
}
