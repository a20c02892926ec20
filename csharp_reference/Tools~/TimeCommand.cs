using System;
using System.Diagnostics;
using System.Linq;

namespace Gradpack.Tools
{
    /// <summary>
    /// Times a graph's main update on random batches, with the state fed back and checked to be finite, and then one
    /// agent's action. Prints JSON.
    /// </summary>
    internal sealed class TimeCommand : ICommand
    {
        private const string StateIn = "training_state.1", StateOut = "training_state";
        private const int Batches = 8;

        public string Usage => "--graph FILE [--batch-size 32] [--seconds 1] [--kernels NAME]";

        public void Execute(Options options)
        {
            int batchSize = (int)options.Number("--batch-size", 32);
            double seconds = options.Number("--seconds", 1);
            var startUp = Stopwatch.StartNew();
            using ManagedEngine engine = ManagedEngine.Load(options.Required("--graph"), options.Kernels);
            using IPlan update = engine.Prepare(new[] { StateOut, "loss" }, name => name == StateIn ? 1 : batchSize);
            Port state = update.Input(StateIn), next = update.Output(StateOut);
            state.Data = engine.ReadConstant("initial_training_state");
            update.Run();
            double firstUpdate = startUp.Elapsed.TotalSeconds;

            var random = new Random(0);
            Port[] feeds = update.Inputs.Where(input => input != state).ToArray();
            float[][][] batches = Array.ConvertAll(new int[Batches], _ => Array.ConvertAll(feeds, feed => Sample(feed, batchSize, random)));
            int updates = 0;
            void Update()
            {
                float[][] batch = batches[updates++ % Batches];
                for (int i = 0; i < feeds.Length; i++)
                {
                    feeds[i].Data = batch[i];
                }
                update.Run();
                if (!engine.Kernels.AllFinite(next.Data))
                {
                    throw new GraphException($"update {updates} is not finite");
                }
                (state.Data, next.Data) = (next.Data, state.Data);
            }
            double perUpdate = Timing.MedianMicroseconds(Update, seconds);

            using IPlan act = engine.Prepare(new[] { "output" }, _ => 1);
            foreach (Port input in act.Inputs)
            {
                input.Data = input.Name == StateIn ? state.Data : Sample(input, 1, random);
            }
            double perAction = Timing.MedianMicroseconds(act.Run, seconds / 4);

            Console.WriteLine(FormattableString.Invariant(
                $"{{\"kernels\": \"{engine.Kernels.Name}\", \"updates\": {updates}, \"update_us\": {perUpdate:0.00}, \"act_us\": {perAction:0.00}, \"first_update_s\": {firstUpdate:0.000} }}"));
        }

        private static float[] Sample(Port input, int batchSize, Random random) => Array.ConvertAll(new float[input.Length], _ => input.Name switch
        {
            "lr" => 1e-3f,
            "gamma" => 0.99f,
            "batch_size" => batchSize,
            "action" or "done" => random.Next(2),
            "action_masks" or "next_action_masks" => 1,
            _ => (float)random.NextDouble(),
        });
    }
}
