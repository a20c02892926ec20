using System;

namespace Gradpack.Rows
{
    /// <summary>The rows of a file, which stay, followed by the latest that were observed.</summary>
    internal sealed class Pool : IRows
    {
        private readonly IRows view;
        private Recording? recording;
        private int loaded;

        /// <param name="view">What to draw in place of the observed rows themselves.</param>
        public Pool(RowBuffer observed, IRows? view = null) => (Observed, this.view) = (observed, view ?? observed);

        public RowBuffer Observed { get; }

        public int Count => loaded + Observed.Count;

        public void Load(Recording rows) => (recording, loaded) = (rows, rows.Count);

        public int Following(int row)
        {
            if (row < loaded)
            {
                return recording!.Following(row);
            }
            int next = view.Following(row - loaded);
            return next == Row.None ? next : next + loaded;
        }

        public void Read(int column, int row, Span<float> target)
        {
            if (row < loaded)
            {
                recording!.Read(column, row, target);
            }
            else
            {
                view.Read(column, row - loaded, target);
            }
        }
    }
}
