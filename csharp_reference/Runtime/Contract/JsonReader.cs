using System;
using System.Collections.Generic;
using System.Globalization;
using System.IO;
using System.Text;

namespace Gradpack.Contract
{
    /// <summary>Parses JSON. Neither .NET Standard nor Unity has a parser that works without reflection.</summary>
    internal sealed class JsonReader
    {
        private const int MaxDepth = 64;

        private readonly string text;
        private int place;

        private JsonReader(string text) => this.text = text;

        public static Json Read(ReadOnlySpan<byte> utf8, string name)
        {
            var reader = new JsonReader(Encoding.UTF8.GetString(utf8));
            Json root = reader.Value(name, 0);
            reader.SkipSpace();
            return reader.place == reader.text.Length ? root : throw reader.Damage();
        }

        private Json Value(string name, int depth)
        {
            if (depth > MaxDepth)
            {
                throw new InvalidDataException($"its JSON is nested more than {MaxDepth} deep");
            }
            object? value = Take("{") ? Members(depth)
                : Take("[") ? Items(name, depth)
                : Take("\"") ? RestOfText()
                : Take("true") ? true
                : Take("false") ? false
                : Take("null") ? null
                : (object)Numeral();
            return new Json(name, value);
        }

        private Json.Fields Members(int depth)
        {
            var fields = new Json.Fields();
            var keys = new HashSet<string>();
            while (More("}", keys.Count))
            {
                string key = Take("\"") ? RestOfText() : throw Damage();
                fields.InOrder.Add(keys.Add(key) && Take(":") ? Value(key, depth + 1) : throw Damage());
            }
            return fields;
        }

        private List<Json> Items(string name, int depth)
        {
            var items = new List<Json>();
            while (More("]", items.Count))
            {
                items.Add(Value(name, depth + 1));
            }
            return items;
        }

        private bool More(string closer, int read) => !Take(closer) && (read == 0 || Take(",") ? true : throw Damage());

        private string RestOfText()
        {
            var result = new StringBuilder();
            for (char letter; (letter = Next()) != '"';)
            {
                result.Append(letter != '\\' ? letter : Next() switch
                {
                    'b' => '\b',
                    'f' => '\f',
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    'u' => ushort.TryParse($"{Next()}{Next()}{Next()}{Next()}", NumberStyles.AllowHexSpecifier, CultureInfo.InvariantCulture, out ushort code) ? (char)code : throw Damage(),
                    char same when same is '"' or '\\' or '/' => same,
                    _ => throw Damage(),
                });
            }
            return result.ToString();
        }

        private Json.Numeral Numeral()
        {
            int start = place;
            while (place < text.Length && text[place] is (>= '0' and <= '9') or '-' or '+' or '.' or 'e' or 'E')
            {
                place++;
            }
            return place > start ? new Json.Numeral(text[start..place]) : throw Damage();
        }

        private char Next() => place < text.Length ? text[place++] : throw Damage();

        private bool Take(string token)
        {
            SkipSpace();
            bool found = text.AsSpan(place).StartsWith(token.AsSpan());
            place += found ? token.Length : 0;
            return found;
        }

        private void SkipSpace()
        {
            while (place < text.Length && text[place] is ' ' or '\t' or '\r' or '\n')
            {
                place++;
            }
        }

        private InvalidDataException Damage() => new InvalidDataException($"its JSON is malformed at character {place}");
    }
}
