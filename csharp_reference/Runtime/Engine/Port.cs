using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using Gradpack.Kernels;
using Gradpack.Planning;

namespace Gradpack
{
    /// <summary>An input or output of a plan: a name, a shape, and the array that holds its values row by row.</summary>
    public sealed class Port
    {
        private float[]? data;

        public Port(string name, int[] shape)
        {
            Name = name;
            Shape = shape;
            Length = Shapes.Count(shape);
        }

        public string Name { get; }

        public IReadOnlyList<int> Shape { get; }

        public int Length { get; }

        /// <summary>
        /// Zeros at first. Assign an array of your own to have the plan use it in place: plans can share one state,
        /// and swapping two arrays feeds an output back without a copy.
        /// </summary>
        public float[] Data
        {
            [MethodImpl(Jit.Inline)]
            get => data ??= new float[Length];
            set => data = value.Length == Length
                ? value
                : throw new ArgumentException($"'{Name}' holds {Length} values, not {value.Length}");
        }
    }
}
