using System;
using System.IO;
using System.Linq;
using System.Runtime.InteropServices;

namespace Gradpack.Checks
{
    /// <summary>Gives a trainer each file of a folder, and prints what came of it. Any exception but the documented ones is a crash.</summary>
    internal static class Loading
    {
        public static void Report(string kind, string graph, string folder)
        {
            var engine = new TamperedEngine(ManagedEngine.Load(graph));
            using var shared = new Trainer(engine);
            foreach (string path in Directory.GetFiles(folder).OrderBy(path => path))
            {
                string outcome;
                try
                {
                    outcome = "accepted " + (kind == "manifest" ? Learn(engine, path) : kind == "state" ? Load(shared, path) : LoadExpert(shared, path));
                }
                catch (Exception error) when (kind == "manifest" ? error is GraphException : error is InvalidDataException)
                {
                    outcome = "refused " + Uri.EscapeDataString(error.Message);
                }
                Console.WriteLine($"{Path.GetFileName(path)} {outcome}");
            }
        }

        private static long Learn(TamperedEngine engine, string path)
        {
            engine.Manifest = File.ReadAllBytes(path);
            using var trainer = new Trainer(engine);
            var world = new World(trainer);
            world.Demonstrate(trainer.LearnsFromExpert ? 4 : 0);
            world.Play(48);
            trainer.Update(40);
            return trainer.Updates;
        }

        private static bool Load(Trainer trainer, string path)
        {
            trainer.Load(path);
            return MemoryMarshal.AsBytes(trainer.State).SequenceEqual(File.ReadAllBytes(path));
        }

        private static int LoadExpert(Trainer trainer, string path)
        {
            trainer.LoadExpert(path);
            return trainer.ExpertRows;
        }
    }
}
