#if GRADPACK_INFERENCE_ENGINE
using System;
using System.Collections.Generic;
using System.Linq;
using Unity.InferenceEngine;

namespace Gradpack
{
    /// <summary>
    /// Runs a graph on the CPU back end of Unity's Inference Engine. That runs every layer whichever outputs are read,
    /// so a plan lists every input of the graph; those that are left alone are zeros.
    /// </summary>
    public sealed class UnityInferenceEngine : IEngine
    {
        private readonly Model model;

        public UnityInferenceEngine(ModelAsset asset)
        {
            model = ModelLoader.Load(asset);
            Inputs = model.inputs.ConvertAll(input => new GraphInput(input.name, input.shape.ToIntArray()));
            Outputs = model.outputs.ConvertAll(output => output.name);
        }

        public IReadOnlyList<GraphInput> Inputs { get; }

        public IReadOnlyList<string> Outputs { get; }

        public float[] ReadConstant(string output)
        {
            int index = model.outputs[Position(output)].index;
            Constant constant = model.constants.Find(candidate => candidate.index == index)
                ?? throw new GraphException($"the graph has no constant output '{output}'");
            return constant.weights.ToArray<float>(constant.shape.length);
        }

        public IPlan Prepare(IReadOnlyList<string> outputs, Func<string, int> rows) =>
            new Plan(model, Inputs.Select(input => new Port(input.Name, input.Resolve(rows))).ToArray(), outputs.Select(Position).ToArray());

        /// <summary>Does nothing: the native memory belongs to the plans, so dispose of those.</summary>
        public void Dispose()
        {
        }

        private int Position(string output)
        {
            int position = model.outputs.FindIndex(candidate => candidate.name == output);
            return position >= 0 ? position : throw new GraphException($"the graph has no output '{output}'");
        }

        private sealed class Plan : IPlan
        {
            private readonly Worker worker;
            private readonly Tensor<float>[] tensors;
            private readonly int[] positions;

            public Plan(Model model, Port[] inputs, int[] positions)
            {
                this.positions = positions;
                worker = new Worker(model, BackendType.CPU);
                tensors = Array.ConvertAll(inputs, input => new Tensor<float>(new TensorShape(input.Shape.ToArray())));
                Inputs = inputs;
                // Only a run, here on zeros, reveals the shapes of the outputs.
                Schedule();
                Outputs = Array.ConvertAll(positions, position => new Port(model.outputs[position].name, Result(position).shape.ToArray()));
            }

            public IReadOnlyList<Port> Inputs { get; }

            public IReadOnlyList<Port> Outputs { get; }

            public void Run()
            {
                for (int i = 0; i < tensors.Length; i++)
                {
                    tensors[i].Upload(Inputs[i].Data);
                    tensors[i].CompleteAllPendingOperations();
                }
                Schedule();
                for (int i = 0; i < positions.Length; i++)
                {
                    Result(positions[i]).AsReadOnlySpan().CopyTo(Outputs[i].Data);
                }
            }

            public void Dispose()
            {
                worker.Dispose();
                Array.ForEach(tensors, tensor => tensor.Dispose());
            }

            private void Schedule()
            {
                for (int i = 0; i < tensors.Length; i++)
                {
                    worker.SetInput(i, tensors[i]);
                }
                worker.Schedule();
            }

            private Tensor<float> Result(int position)
            {
                var result = (Tensor<float>)worker.PeekOutput(position);
                result.CompleteAllPendingOperations();
                return result;
            }
        }
    }
}
#endif
