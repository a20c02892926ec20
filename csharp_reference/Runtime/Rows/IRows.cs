using System;

namespace Gradpack.Rows
{
    /// <summary>Rows that batches are drawn from, and the links that chain them into trajectories.</summary>
    internal interface IRows
    {
        int Count { get; }

        /// <summary>The next row of this one's trajectory, or <see cref="Row.None"/>.</summary>
        int Following(int row);

        /// <summary>Fills <paramref name="target"/>, which is as long as the column is wide. Images are channels first.</summary>
        void Read(int column, int row, Span<float> target);
    }

    internal static class Row
    {
        public const int None = -1;
    }
}
