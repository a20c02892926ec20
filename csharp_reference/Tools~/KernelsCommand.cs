using System;

namespace Gradpack.Tools
{
    /// <summary>Lists the kernel sets that this device and runtime support.</summary>
    internal sealed class KernelsCommand : ICommand
    {
        public string Usage => "";

        public void Execute(Options options)
        {
            foreach (KernelSet set in KernelSet.Supported)
            {
                Console.WriteLine(set.Name);
            }
        }
    }
}
