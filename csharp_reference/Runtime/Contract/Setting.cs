using System;
using Gradpack.Contract;

namespace Gradpack
{
    /// <summary>A number that the host supplies, such as <c>lr</c>. With an end and a length, it moves linearly and then stays.</summary>
    public readonly struct Setting
    {
        public Setting(double start, double? end = null, long? steps = null) => (Start, End, Steps) = (start, end, steps);

        public double Start { get; }

        public double? End { get; }

        /// <summary>The schedule's length, in environment steps since the graph's initial state.</summary>
        public long? Steps { get; }

        public double At(long clock) =>
            End is double end && Steps is long steps ? Start + (end - Start) * Math.Min((double)clock / steps, 1) : Start;

        internal static Setting Read(Json json) => new Setting(json["start"].Number, json.Optional("end")?.Number, json.Optional("steps")?.Long(1));
    }
}
