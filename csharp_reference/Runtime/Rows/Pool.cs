using System;

namespace Gradpack.Rows
{
    /// <summary>The rows of a file, which stay, followed by the latest that were observed.</summary>
    internal sealed class Pool : IRows
    {
        private Recording? recording;
        private int loaded;

        public Pool(RowBuffer observed) => Observed = observed;

        public RowBuffer Observed { get; }

        public int Count => loaded + Observed.Count;

        public void Load(Recording rows) => (recording, loaded) = (rows, rows.Count);

        public int Following(int row)
        {
            if (row < loaded)
            {
                return recording!.Following(row);
            }
            int next = Observed.Following(row - loaded);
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
                Observed.Read(column, row - loaded, target);
            }
        }
    }
}
