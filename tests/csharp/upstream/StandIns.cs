using System;
using System.Collections.Generic;
using Unity.Barracuda;
using Unity.MLAgents.Inference;

// The little of Unity, Barracuda and ML-Agents that the training generator touches.
namespace UnityEngine
{
    internal static class Unused { }
}

namespace Unity.MLAgents.Sensors
{
    internal static class Unused { }
}

namespace Unity.Barracuda
{
    internal sealed class Model { }

    internal sealed class TensorShape
    {
        public readonly int batch, height, width, channels;

        public TensorShape(int batch, int channels) : this(batch, 1, 1, channels) { }

        public TensorShape(int batch, int height, int width, int channels) =>
            (this.batch, this.height, this.width, this.channels) = (batch, height, width, channels);
    }

    /// <summary>Laid out by batch, height, width, channels. It starts as NaN, because Barracuda recycles memory without clearing it.</summary>
    internal sealed class Tensor : IDisposable
    {
        public readonly TensorShape shape;
        public readonly float[] values;

        public Tensor(TensorShape shape)
        {
            this.shape = shape;
            values = new float[shape.batch * shape.height * shape.width * shape.channels];
            Array.Fill(values, float.NaN);
        }

        public ref float this[int index] => ref values[index];

        public ref float this[int row, int index] => ref values[row * (values.Length / shape.batch) + index];

        public ref float this[int row, int y, int x, int channel] => ref this[row, (y * shape.width + x) * shape.channels + channel];

        public void Dispose() { }
    }

    internal interface ITensorAllocator
    {
        Tensor Alloc(TensorShape shape);
    }

    internal sealed class Allocator : ITensorAllocator
    {
        public Tensor Alloc(TensorShape shape) => new Tensor(shape);
    }
}

namespace Unity.MLAgents
{
    internal sealed class UnityAgentsException : Exception
    {
        public UnityAgentsException(string message) : base(message) { }
    }

    internal struct ActionBuffers
    {
        public int[] DiscreteActions;
    }

    internal struct Transition
    {
        public IReadOnlyList<TensorProxy> state, nextState;
        public ActionBuffers action;
        public float reward;
        public bool done;
    }
}

namespace Unity.MLAgents.Inference
{
    internal static class TensorNames
    {
        public const string Observations = "obs_0", NextObservations = "next_obs_0", ActionInput = "action", RewardInput = "reward", DoneInput = "done";
        public const string LearningRate = "lr", Gamma = "gamma", BatchSizePlaceholder = "batch_size", TrainingStateIn = "training_state.1";
    }

    internal sealed class TensorProxy
    {
        public string name;
        public int Height, Width, Channels;
        public Tensor? data;
    }

    internal static class TensorUtils
    {
        public static void ResizeTensor(TensorProxy tensor, int batch, ITensorAllocator allocator) =>
            tensor.data = allocator.Alloc(new TensorShape(batch, tensor.Height, tensor.Width, tensor.Channels));

        public static void CopyTensor(TensorProxy source, TensorProxy target) => source.data.values.CopyTo(target.data.values, 0);
    }
}
