using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using Gradpack.Kernels;
using Gradpack.Planning;

namespace Gradpack.Steps
{
    /// <summary>A list of steps, and the arrays that they work in.</summary>
    internal sealed unsafe class ManagedPlan : IPlan
    {
        private readonly Port[] ports;
        private readonly int firstOutput;
        private readonly Step[] steps;
        private readonly float[][] arrays;

        public ManagedPlan(Port[] ports, int outputCount, Step[] steps, float[] scratch, float[] constants)
        {
            this.ports = ports;
            this.steps = steps;
            firstOutput = ports.Length - outputCount;
            Inputs = ports[..firstOutput];
            Outputs = ports[firstOutput..];
            arrays = new float[Storage.FirstPortBank + ports.Length][];
            arrays[Storage.ScratchBank] = scratch;
            arrays[Storage.ConstantBank] = constants;
        }

        public IReadOnlyList<Port> Inputs { get; }

        public IReadOnlyList<Port> Outputs { get; }

        [MethodImpl(Jit.Hot)]
        public void Run()
        {
            for (int i = 0; i < ports.Length; i++)
            {
                float[] data = arrays[Storage.FirstPortBank + i] = ports[i].Data;
                for (int earlier = 0; i >= firstOutput && earlier < i; earlier++)
                {
                    if (data == arrays[Storage.FirstPortBank + earlier])
                    {
                        throw new InvalidOperationException($"'{ports[i].Name}' shares its array with '{ports[earlier].Name}'");
                    }
                }
            }
            float** banks = stackalloc float*[arrays.Length];
            PinAndRun(banks, 0);
        }

        public void Dispose()
        {
        }

        // Recursion pins any number of arrays for just this run, with no handle to allocate or to leak.
        [MethodImpl(Jit.Hot)]
        private void PinAndRun(float** banks, int pinned)
        {
            if (pinned < arrays.Length)
            {
                fixed (float* start = arrays[pinned])
                {
                    banks[pinned] = start;
                    PinAndRun(banks, pinned + 1);
                }
                return;
            }
            // Nothing in scratch memory outlives a run, so it can be aligned afresh wherever the collector has put it.
            const long lineBytes = MemoryLayout.Alignment * sizeof(float);
            banks[Storage.ScratchBank] += (-(long)banks[Storage.ScratchBank] & (lineBytes - 1)) / sizeof(float);
            foreach (Step step in steps)
            {
                step.Run(banks);
            }
        }
    }
}
