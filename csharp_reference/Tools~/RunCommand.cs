using System;
using System.Collections.Generic;
using System.Linq;

namespace Gradpack.Tools
{
    /// <summary>
    /// Runs graphs on feeds, for the tests. A request on the <see cref="Pipe"/> is a <see cref="Request"/> and its
    /// arguments. A reply is an error message, which is empty on success, and then the results.
    /// </summary>
    internal sealed class RunCommand : ICommand
    {
        private readonly Dictionary<string, IPlan> plans = new Dictionary<string, IPlan>();
        private IEngine? engine;

        private enum Request
        {
            Quit,

            /// <summary>Takes an ONNX file.</summary>
            Load,

            /// <summary>Takes a name, and gives floats.</summary>
            ReadConstant,

            /// <summary>
            /// Takes a list of output names and a list of feeds (name, rows, floats). Gives the bytes that a second
            /// run allocated, then each output's shape, floats, and whether they are all finite.
            /// </summary>
            Run,
        }

        public string Usage => "[--kernels NAME]";

        private IEngine Engine => engine ?? throw new UsageException("no graph is loaded");

        public void Execute(Options options)
        {
            KernelSet kernels = options.Kernels;
            using var pipe = new Pipe();
            for (Request request; (request = (Request)pipe.ReadInteger()) != Request.Quit; pipe.Flush())
            {
                try
                {
                    switch (request)
                    {
                        case Request.Load: Load(pipe, kernels); break;
                        case Request.ReadConstant: ReadConstant(pipe); break;
                        case Request.Run: Run(pipe, kernels); break;
                        default: throw new UsageException($"there is no request {request}");
                    }
                }
                catch (GraphException error)
                {
                    pipe.WriteText(error.Message);
                }
            }
        }

        private void Load(Pipe pipe, KernelSet kernels)
        {
            plans.Clear();
            engine = new ManagedEngine(pipe.ReadBytes(), kernels);
            pipe.WriteText("");
        }

        private void ReadConstant(Pipe pipe)
        {
            float[] values = Engine.ReadConstant(pipe.ReadText());
            pipe.WriteText("");
            pipe.WriteArray(values);
        }

        private void Run(Pipe pipe, KernelSet kernels)
        {
            string[] outputs = pipe.ReadList(pipe.ReadText);
            var feeds = pipe.ReadList(() => (Name: pipe.ReadText(), Rows: pipe.ReadInteger(), Values: pipe.ReadFloats())).ToDictionary(feed => feed.Name);
            (string Name, int Rows, float[] Values) Feed(string name) =>
                feeds.TryGetValue(name, out var feed) ? feed : throw new GraphException($"input '{name}' was not fed");

            string key = string.Join("\n", outputs.Concat(feeds.Values.Select(feed => $"{feed.Name} {feed.Rows}")));
            if (!plans.TryGetValue(key, out IPlan? plan))
            {
                plans[key] = plan = Engine.Prepare(outputs, name => Feed(name).Rows);
            }
            foreach (Port input in plan.Inputs)
            {
                float[] values = Feed(input.Name).Values;
                input.Data = values.Length == input.Length ? values : throw new GraphException($"input '{input.Name}' has another size");
            }
            plan.Run();
            long before = GC.GetAllocatedBytesForCurrentThread();
            plan.Run();
            long allocated = GC.GetAllocatedBytesForCurrentThread() - before;

            pipe.WriteText("");
            pipe.WriteInteger((int)allocated);
            foreach (Port output in plan.Outputs)
            {
                pipe.WriteArray(output.Shape.ToArray());
                pipe.WriteArray(output.Data);
                pipe.WriteInteger(kernels.AllFinite(output.Data) ? 1 : 0);
            }
        }
    }
}
