using System;

namespace Gradpack
{
    /// <summary>A graph is damaged, is not portable, or cannot do what was asked of it.</summary>
    public sealed class GraphException : Exception
    {
        public GraphException(string message, Exception? cause = null)
            : base(message, cause)
        {
        }
    }
}
