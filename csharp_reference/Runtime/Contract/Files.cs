using System;
using System.IO;

namespace Gradpack.Contract
{
    internal static class Files
    {
        public static void Fill(Stream stream, Span<byte> target)
        {
            for (int read; !target.IsEmpty; target = target[read..])
            {
                if ((read = stream.Read(target)) == 0)
                {
                    throw new EndOfStreamException();
                }
            }
        }

        /// <summary>Replaces a file only once the new one is whole and on disk.</summary>
        public static void WriteAtomically(string path, ReadOnlySpan<byte> contents)
        {
            string partial = $"{path}.{Guid.NewGuid():N}.partial";
            try
            {
                using (var file = new FileStream(partial, FileMode.CreateNew))
                {
                    file.Write(contents);
                    file.Flush(flushToDisk: true);
                }
                if (File.Exists(path))
                {
                    File.Replace(partial, path, null);
                }
                else
                {
                    File.Move(partial, path);
                }
            }
            catch when (File.Exists(partial))
            {
                File.Delete(partial);
                throw;
            }
        }
    }
}
