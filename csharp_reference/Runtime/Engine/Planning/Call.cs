using System;
using System.Linq;
using Gradpack.Kernels;
using Gradpack.Onnx;

namespace Gradpack.Planning
{
    /// <summary>A node being lowered: its arguments, its settings, and where its steps go.</summary>
    internal sealed class Call
    {
        private readonly Graph graph;
        private readonly Func<string, View> lookUp;

        public Call(Graph graph, Node node, StepBuilder builder, Func<string, View> lookUp)
        {
            this.graph = graph;
            this.lookUp = lookUp;
            Node = node;
            Builder = builder;
        }

        public Node Node { get; }

        public StepBuilder Builder { get; }

        public View this[int input] => Has(input) ? lookUp(Node.Inputs[input]) : throw new GraphException($"input {input} is missing");

        /// <summary>Every input. There is at least one.</summary>
        public View[] All => Enumerable.Range(0, Math.Max(1, Node.Inputs.Count)).Select(input => this[input]).ToArray();

        public bool Has(int input) => input >= 0 && input < Node.Inputs.Count && Node.Inputs[input] != "";

        public View Map(Op op, params View[] arguments) => Builder.Map(op, arguments);

        /// <summary>A setting, given as an attribute or (as later opsets have it) as a constant input.</summary>
        public Constant? Setting(string name, int input = -1)
        {
            if (!Has(input))
            {
                return Node.Attributes.TryGetValue(name, out Constant? attribute) ? attribute : null;
            }
            return graph.Constants.TryGetValue(Node.Inputs[input], out Constant? constant)
                ? constant
                : throw new GraphException($"'{name}' must be a constant");
        }

        public long[]? OptionalIntegers(string name, int input = -1) =>
            Setting(name, input) is Constant setting ? setting.Integers ?? throw new GraphException($"'{name}' must be integers") : null;

        public long[] Integers(string name, int input = -1) =>
            OptionalIntegers(name, input) ?? throw new GraphException($"'{name}' is missing");

        public long Integer(string name, long fallback) => OptionalIntegers(name) is long[] values ? Only(values, name) : fallback;

        public View Scalar(string name, float fallback, int input = -1) =>
            StepBuilder.Scalar(Setting(name, input) is Constant setting ? Only(setting.Floats, name) : fallback);

        /// <summary>The <c>axis</c> attribute, as an axis of the first input.</summary>
        public int Axis(int fallback) => Shapes.Axis(Integer("axis", fallback), this[0].Rank);

        /// <summary>A list of distinct axes, or null if the node has none.</summary>
        public int[]? Axes(string name, int rank, int input = -1)
        {
            int[]? axes = OptionalIntegers(name, input)?.Select(axis => Shapes.Axis(axis, rank)).ToArray();
            return axes == null || axes.Distinct().Count() == axes.Length ? axes : throw new GraphException($"'{name}' repeats an axis");
        }

        private static T Only<T>(T[] values, string name) =>
            values.Length == 1 ? values[0] : throw new GraphException($"'{name}' must be one number");
    }
}
