using System;
using System.Collections.Generic;
using System.Linq;

// The signatures that the adapter uses from com.unity.ai.inference 2.4, around one fixed model:
// `sum` = `x` + `y`, and a constant `manifest`.
namespace Unity.InferenceEngine
{
    public enum BackendType { CPU }

    public class ModelAsset { }

    public static class ModelLoader
    {
        public static Model Load(ModelAsset asset) => new Model
        {
            inputs = { new Model.Input { name = "x" }, new Model.Input { name = "y" } },
            outputs = { new Model.Output { name = "manifest", index = 7 }, new Model.Output { name = "sum", index = 0 } },
            constants = { new Constant { index = 7, shape = new TensorShape(new[] { 1, 2 }) } },
        };
    }

    public class Model
    {
        public List<Input> inputs = new List<Input>();
        public List<Output> outputs = new List<Output>();
        public List<Constant> constants = new List<Constant>();

        public struct Input { public string name; public DynamicTensorShape shape; }

        public struct Output { public string name; public int index; }
    }

    public class Constant
    {
        public int index;
        public TensorShape shape;

        public NativeTensorArray weights => new NativeTensorArray();
    }

    public class NativeTensorArray
    {
        public T[] ToArray<T>(int dstCount, int srcOffset = 0) where T : unmanaged =>
            new[] { 4f, 2f }.Cast<T>().Skip(srcOffset).Take(dstCount).ToArray();
    }

    public struct DynamicTensorShape
    {
        public int[] ToIntArray() => new[] { -1, 2 };
    }

    public struct TensorShape
    {
        private readonly int[] sizes;

        public TensorShape(ReadOnlySpan<int> shape) => sizes = shape.ToArray();

        public int length => sizes.Aggregate(1, (a, b) => a * b);

        public int[] ToArray() => sizes;
    }

    public abstract class Tensor : IDisposable
    {
        public TensorShape shape { get; protected set; }

        protected bool Pending { get; set; }

        public void CompleteAllPendingOperations() => Pending = false;

        public void Dispose() { }
    }

    public class Tensor<T> : Tensor where T : unmanaged
    {
        private readonly T[] values;

        public Tensor(TensorShape shape, bool clearOnInit = true) => (this.shape, values) = (shape, new T[shape.length]);

        public void Upload(T[] srcData)
        {
            srcData.CopyTo(values, 0);
            Pending = true;
        }

        public ReadOnlySpan<T> AsReadOnlySpan() => Pending ? throw new InvalidOperationException("not complete") : values;
    }

    public class Worker : IDisposable
    {
        private readonly Tensor<float>[] inputs = new Tensor<float>[2];
        private Tensor<float>? sum;

        public Worker(Model model, BackendType backendType) { }

        public void SetInput(int index, Tensor input) => inputs[index] = (Tensor<float>)input;

        public void Schedule()
        {
            sum = new Tensor<float>(inputs[0].shape);
            sum.Upload(inputs[0].AsReadOnlySpan().ToArray().Zip(inputs[1].AsReadOnlySpan().ToArray(), (x, y) => x + y).ToArray());
        }

        public Tensor PeekOutput(int index) => index == 1 ? sum! : throw new NotSupportedException();

        public void Dispose() { }
    }
}
