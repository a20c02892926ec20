using System;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using Gradpack.Kernels;

namespace Gradpack.Tools
{
    internal static class Timing
    {
        // Enough for an optimiser's moments to decay, so that any cost of denormals is counted.
        private const int WarmUpCalls = 1500;
        private const double LongestWarmUp = 0.5;

        /// <summary>The mean time of a call, over a window that follows a warm-up.</summary>
        [MethodImpl(Jit.Hot)]
        public static double MeanMicroseconds(Action action, double seconds)
        {
            var watch = Stopwatch.StartNew();
            int warmUps = 0;
            for (; warmUps < WarmUpCalls && watch.Elapsed.TotalSeconds < LongestWarmUp; warmUps++)
            {
                action();
            }
            // Reading the clock after every call would add to the shortest.
            long calls = 0, callsPerReading = 1 + (long)(warmUps / Math.Max(1, watch.Elapsed.TotalMilliseconds));
            watch.Restart();
            do
            {
                for (long end = calls + callsPerReading; calls < end; calls++)
                {
                    action();
                }
            }
            while (watch.Elapsed.TotalSeconds < seconds);
            return watch.Elapsed.TotalSeconds * 1e6 / calls;
        }

        /// <summary>Prints one JSON object, ending with a figure that only one subcommand has.</summary>
        public static void Print(KernelSet kernels, long updates, double perUpdate, double perAction, string name, double figure) =>
            Console.WriteLine(FormattableString.Invariant(
                $"{{\"kernels\": \"{kernels.Name}\", \"updates\": {updates}, \"update_us\": {perUpdate:0.00}, \"act_us\": {perAction:0.00}, \"{name}\": {figure:0.####} }}"));
    }
}
