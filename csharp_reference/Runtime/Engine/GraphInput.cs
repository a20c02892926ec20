using System;
using System.Collections.Generic;
using System.Linq;

namespace Gradpack
{
    /// <summary>An input as the graph declares it.</summary>
    public sealed class GraphInput
    {
        public const int Dynamic = -1;

        public GraphInput(string name, IReadOnlyList<int> shape)
        {
            if (shape.Where((size, axis) => size < 1 && !(axis == 0 && size == Dynamic)).Any())
            {
                throw new GraphException($"input '{name}' must have a fixed size on every axis but the first");
            }
            Name = name;
            Shape = shape;
        }

        public string Name { get; }

        /// <summary>Only the first dimension can be <see cref="Dynamic"/>.</summary>
        public IReadOnlyList<int> Shape { get; }

        /// <summary>The shape, with a dynamic first dimension taken from <paramref name="rows"/>.</summary>
        public int[] Resolve(Func<string, int> rows) => Shape.Select(size => size == Dynamic ? rows(Name) : size).ToArray();
    }
}
