using System;
using System.Collections.Generic;

namespace Gradpack
{
    /// <summary>A loaded graph, and something that can run it.</summary>
    public interface IEngine : IDisposable
    {
        IReadOnlyList<GraphInput> Inputs { get; }

        IReadOnlyList<string> Outputs { get; }

        /// <summary>A copy of an output that depends on no input, such as <c>manifest</c>.</summary>
        /// <exception cref="GraphException">There is no such constant output.</exception>
        float[] ReadConstant(string output);

        /// <summary>Plans how to compute some outputs at one size. This is slow, so keep the plan.</summary>
        /// <param name="outputs">The names of the outputs.</param>
        /// <param name="rows">Given an input's name, its first dimension. Asked only where that is dynamic.</param>
        /// <exception cref="GraphException">The graph cannot compute those outputs at that size.</exception>
        IPlan Prepare(IReadOnlyList<string> outputs, Func<string, int> rows);
    }

    /// <summary>A computation of fixed shapes. One thread may use it at a time.</summary>
    public interface IPlan : IDisposable
    {
        /// <summary>The inputs to fill, in the graph's order. They keep their values from run to run.</summary>
        IReadOnlyList<Port> Inputs { get; }

        /// <summary>The outputs, in the order in which they were asked for.</summary>
        IReadOnlyList<Port> Outputs { get; }

        /// <summary>Overwrites every output. No output may share its array with another port of this plan.</summary>
        void Run();
    }

    public static class PlanExtensions
    {
        public static Port Input(this IPlan plan, string name) => Find(plan.Inputs, name, "input");

        public static Port Output(this IPlan plan, string name) => Find(plan.Outputs, name, "output");

        private static Port Find(IReadOnlyList<Port> ports, string name, string kind)
        {
            for (int i = 0; i < ports.Count; i++)
            {
                if (ports[i].Name == name)
                {
                    return ports[i];
                }
            }
            throw new GraphException($"the plan has no {kind} '{name}'");
        }
    }
}
