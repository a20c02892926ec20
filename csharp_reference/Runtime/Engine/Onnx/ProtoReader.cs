using System;
using System.Collections.Generic;
using System.Runtime.InteropServices;
using System.Text;

namespace Gradpack.Onnx
{
    /// <summary>Walks the fields of one protobuf message, checking every length and wire type.</summary>
    internal ref struct ProtoReader
    {
        private const int Varint = 0, Fixed64 = 1, Delimited = 2, Fixed32 = 5;

        private ReadOnlySpan<byte> rest;
        private ReadOnlySpan<byte> payload;
        private long number;
        private int wireType;

        public ProtoReader(ReadOnlySpan<byte> message)
        {
            this = default;
            rest = message;
        }

        public long Field { get; private set; }

        public long Integer => wireType == Varint ? number : throw Damaged();

        public float Float => wireType == Fixed32 ? MemoryMarshal.Read<float>(payload) : throw Damaged();

        public ReadOnlySpan<byte> Bytes => wireType == Delimited ? payload : throw Damaged();

        public string Text => Encoding.UTF8.GetString(Bytes);

        public ProtoReader Message => new ProtoReader(Bytes);

        public static GraphException Damaged() => new GraphException("the file is cut short, damaged or not ONNX");

        public bool Next()
        {
            if (rest.IsEmpty)
            {
                return false;
            }
            long tag = TakeVarint();
            Field = tag >> 3;
            wireType = (int)(tag & 7);
            switch (Field > 0 ? wireType : -1)
            {
                case Varint: number = TakeVarint(); break;
                case Fixed64: Take(8); break;
                case Delimited: Take(TakeVarint()); break;
                case Fixed32: Take(4); break;
                default: throw Damaged();
            }
            return true;
        }

        /// <summary>The message in a field of this one, or an empty message if there is none.</summary>
        public ProtoReader Child(int field)
        {
            for (ProtoReader fields = this; fields.Next();)
            {
                if (fields.Field == field)
                {
                    return fields.Message;
                }
            }
            return default;
        }

        /// <summary>Appends a repeated field, packed or not.</summary>
        public void AddTo(List<long> values)
        {
            if (wireType == Varint)
            {
                values.Add(number);
                return;
            }
            for (ProtoReader packed = Message; !packed.rest.IsEmpty;)
            {
                values.Add(packed.TakeVarint());
            }
        }

        /// <summary>Appends a repeated field, packed or not.</summary>
        public void AddTo(List<float> values) =>
            values.AddRange(MemoryMarshal.Cast<byte, float>(wireType == Fixed32 ? payload : Bytes).ToArray());

        private void Take(long length)
        {
            if (length < 0 || length > rest.Length)
            {
                throw Damaged();
            }
            payload = rest.Slice(0, (int)length);
            rest = rest.Slice((int)length);
        }

        private long TakeVarint()
        {
            long value = 0;
            for (int i = 0; i < 10 && i < rest.Length; i++)
            {
                value |= (long)(rest[i] & 0x7F) << (7 * i);
                if (rest[i] < 0x80)
                {
                    rest = rest.Slice(i + 1);
                    return value;
                }
            }
            throw Damaged();
        }
    }
}
