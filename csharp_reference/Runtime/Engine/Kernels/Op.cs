namespace Gradpack.Kernels
{
    /// <summary>An element-wise function of a, b and c. Bools are the floats 0 and 1.</summary>
    internal enum Op
    {
        Copy, Add, Sub, Mul, Div, Sqrt,

        /// <summary>a * b + c.</summary>
        MulAdd,

        Abs, Sign, Relu, Min, Max, Less, Equal, Where,

        /// <summary>a * (b &lt; c), which is how gradients pass a ReLU.</summary>
        MulLess,

        /// <summary>Relu(a + b), which is how a layer ends.</summary>
        AddRelu,

        /// <summary>a where it is not negative, and elsewhere a * b.</summary>
        LeakyRelu,

        Exp, Log, Tanh, Sigmoid,
        Pow, Floor, Ceil, Round, Sin, Cos,

        /// <summary>Not a function, but how many there are.</summary>
        Count,
    }

    internal interface IFunction<V>
    {
        V Apply(V a, V b, V c);
    }
}
