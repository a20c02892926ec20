using System;
using System.Collections.Generic;
using System.Globalization;
using System.Linq;

namespace Gradpack.Tools
{
    internal sealed class UsageException : Exception
    {
        public UsageException(string message)
            : base(message)
        {
        }
    }

    /// <summary>A subcommand's <c>--name value</c> pairs. Only the names in its usage line are accepted.</summary>
    internal sealed class Options
    {
        private readonly Dictionary<string, string> values = new Dictionary<string, string>();

        public Options(string[] arguments, string usage)
        {
            string[] known = usage.Split(' ', '[').Where(word => word.StartsWith("--", StringComparison.Ordinal)).ToArray();
            for (int i = 0; i < arguments.Length; i += 2)
            {
                if (!known.Contains(arguments[i]) || i + 1 == arguments.Length)
                {
                    throw new UsageException($"'{arguments[i]}' is unknown or lacks a value; the options are: {usage}");
                }
                values[arguments[i]] = arguments[i + 1];
            }
        }

        /// <summary>The set named by <c>--kernels</c>, or the fastest.</summary>
        public KernelSet Kernels => Optional("--kernels") is string name
            ? KernelSet.Supported.FirstOrDefault(set => set.Name == name) ?? throw new UsageException($"this device has no kernel set '{name}'")
            : KernelSet.Fastest;

        public string? Optional(string name) => values.TryGetValue(name, out string? value) ? value : null;

        public string Required(string name) => Optional(name) ?? throw new UsageException($"{name} is required");

        public int? Count(string name) =>
            Optional(name) is not string text ? (int?)null
            : ushort.TryParse(text, NumberStyles.None, CultureInfo.InvariantCulture, out ushort value) && value > 0 ? value
            : throw new UsageException($"{name} must be a whole number from 1 to {ushort.MaxValue}");

        public double Number(string name, double fallback) =>
            Optional(name) is not string text ? fallback
            : double.TryParse(text, NumberStyles.Float, CultureInfo.InvariantCulture, out double value) ? value
            : throw new UsageException($"{name} must be a number");
    }
}
