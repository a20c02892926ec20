using System;
using System.Collections.Generic;
using System.Diagnostics;

namespace Gradpack.Tools
{
    internal static class Timing
    {
        /// <summary>Rounds last about a quarter of a millisecond, so that few are interrupted by another process.</summary>
        public static double MedianMicroseconds(Action action, double seconds)
        {
            var rounds = new List<double>();
            var total = Stopwatch.StartNew();
            int calls = 1;
            do
            {
                long start = Stopwatch.GetTimestamp();
                for (int i = 0; i < calls; i++)
                {
                    action();
                }
                rounds.Add((Stopwatch.GetTimestamp() - start) * 1e6 / Stopwatch.Frequency / calls);
                calls = (int)Math.Clamp(250 / rounds[^1], 1, 10_000);
            }
            while (total.Elapsed.TotalSeconds < seconds);
            rounds.Sort();
            return rounds[rounds.Count / 2];
        }
    }
}
