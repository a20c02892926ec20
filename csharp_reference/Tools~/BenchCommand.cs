using System;
using System.Diagnostics;
using System.Linq;

namespace Gradpack.Tools
{
    /// <summary>
    /// Times the trainer as a game uses it, on random steps: a main update with its sampling, feeds and finite check, and
    /// one agent's sensing and acting. Under rollouts, an update bears its share of the rollout's other calls. Prints JSON.
    /// </summary>
    internal sealed class BenchCommand : ICommand
    {
        private const int ExpertRows = 1024;

        private readonly Random random = new Random(0);

        public string Usage => "--graph FILE [--batch-size N] [--buffer-size 1024] [--seconds 1] [--kernels NAME]";

        public void Execute(Options options)
        {
            double seconds = options.Number("--seconds", 1);
            int rows = options.Count("--buffer-size") ?? 1024;
            var engine = ManagedEngine.Load(options.Required("--graph"), options.Kernels);
            using var trainer = new Trainer(engine, new TrainerOptions { BatchSize = options.Count("--batch-size"), BufferSize = rows });
            Agent agent = trainer.CreateAgent();
            Play(trainer, agent, trainer.LearnsFromExpert ? ExpertRows : 0, demonstrate: true);

            double perUpdate = trainer.Loop is Learning.RolloutLoop ? TimeRollouts(trainer, agent, rows, seconds) : TimeReplay(trainer, agent, rows, seconds);
            if (trainer.RejectedUpdates > 0)
            {
                throw new GraphException($"{trainer.RejectedUpdates} updates were not finite");
            }
            float[][] senses = RandomSenses(trainer.Spaces);
            void Act()
            {
                Sense(agent, senses);
                agent.Act(Policy.Greedy);
            }
            double perAction = WarmMicroseconds(Act, seconds);

            Console.WriteLine(FormattableString.Invariant(
                $"{{\"kernels\": \"{engine.Kernels.Name}\", \"batch_size\": {trainer.Runner.BatchSize}, \"updates\": {trainer.Updates}, \"update_us\": {perUpdate:0.00}, \"act_us\": {perAction:0.00} }}"));
        }

        /// <summary>A first pass gives .NET time to replace its quickly compiled code, as it does in a game's first seconds.</summary>
        private static double WarmMicroseconds(Action action, double seconds)
        {
            Timing.MedianMicroseconds(action, seconds);
            return Timing.MedianMicroseconds(action, seconds);
        }

        private static void Sense(Agent agent, float[][] senses)
        {
            for (int sensor = 0; sensor < senses.Length; sensor++)
            {
                agent.Sense(senses[sensor], sensor);
            }
        }

        private double TimeReplay(Trainer trainer, Agent agent, int rows, double seconds)
        {
            Play(trainer, agent, rows, demonstrate: false);
            trainer.RequestUpdates(int.MaxValue);
            return WarmMicroseconds(() => trainer.Update(1), seconds);
        }

        private double TimeRollouts(Trainer trainer, Agent agent, int rows, double seconds)
        {
            // The first rollout makes the plans.
            Play(trainer, agent, rows, demonstrate: false);
            trainer.Update();
            long before = trainer.Updates;
            var learning = new Stopwatch();
            do
            {
                Play(trainer, agent, rows, demonstrate: false);
                learning.Start();
                trainer.Update();
                learning.Stop();
            }
            while (learning.Elapsed.TotalSeconds < seconds);
            return learning.Elapsed.TotalSeconds * 1e6 / (trainer.Updates - before);
        }

        private void Play(Trainer trainer, Agent agent, int steps, bool demonstrate)
        {
            Spaces spaces = trainer.Spaces;
            for (int step = 0; step < steps; step++)
            {
                Sense(agent, RandomSenses(spaces));
                if (demonstrate)
                {
                    agent.Demonstrate(new float[spaces.Continuous].Concat(spaces.Branches.Select(size => (float)random.Next(size))).ToArray());
                }
                else
                {
                    agent.Act();
                }
                Sense(agent, RandomSenses(spaces));
                agent.Observe((float)random.NextDouble(), random.Next(50) == 0 ? Ending.Terminated : Ending.None);
            }
        }

        private float[][] RandomSenses(Spaces spaces) =>
            Array.ConvertAll(spaces.SensorSizes, size => Array.ConvertAll(new float[size], _ => (float)random.NextDouble()));
    }
}
