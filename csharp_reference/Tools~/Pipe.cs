using System;
using System.IO;
using System.Runtime.InteropServices;
using System.Text;

namespace Gradpack.Tools
{
    /// <summary>Binary messages on standard input and output: little-endian int32s, and blobs that follow their length in bytes.</summary>
    internal sealed class Pipe : IDisposable
    {
        private readonly BinaryReader reader = new BinaryReader(new BufferedStream(Console.OpenStandardInput()));
        private readonly BinaryWriter writer = new BinaryWriter(new BufferedStream(Console.OpenStandardOutput()));

        public int ReadInteger() => reader.ReadInt32();

        public byte[] ReadBytes()
        {
            int length = ReadInteger();
            byte[] bytes = reader.ReadBytes(length);
            return bytes.Length == length ? bytes : throw new EndOfStreamException();
        }

        public string ReadText() => Encoding.UTF8.GetString(ReadBytes());

        public float[] ReadFloats() => MemoryMarshal.Cast<byte, float>(ReadBytes()).ToArray();

        /// <summary>A count, then that many items.</summary>
        public T[] ReadList<T>(Func<T> readItem) => Array.ConvertAll(new T[ReadInteger()], _ => readItem());

        public void WriteInteger(int value) => writer.Write(value);

        public void WriteText(string text) => WriteArray(Encoding.UTF8.GetBytes(text));

        public void WriteArray<T>(T[] values)
            where T : struct
        {
            ReadOnlySpan<byte> bytes = MemoryMarshal.AsBytes(values.AsSpan());
            writer.Write(bytes.Length);
            writer.Write(bytes);
        }

        public void Flush() => writer.Flush();

        public void Dispose()
        {
            writer.Dispose();
            reader.Dispose();
        }
    }
}
