using System;
using System.Collections.Generic;
using System.Linq;
using Gradpack.Contract;
using Gradpack.Feeding;
using Gradpack.Rows;

namespace Gradpack.Learning
{
    /// <summary>Fills a rollout, evaluates it, estimates advantages, then runs epochs of shuffled minibatches.</summary>
    internal sealed class RolloutLoop : ILoop
    {
        private readonly Runner runner;
        private readonly Manifest manifest;
        private readonly RolloutSpec spec;
        private readonly AdvantageEstimator estimator;
        private readonly int[] order;
        private readonly bool needsExpert;

        // The schedule is one endless iterator, so that it can pause after any call and is allocated only once.
        private IEnumerator<Job> jobs;
        private Invocation? last;

        public RolloutLoop(Runner runner, RolloutSpec spec, RowBuffer rollout)
        {
            (this.runner, this.spec, manifest, Rollout) = (runner, spec, runner.Manifest, rollout);
            estimator = new AdvantageEstimator(runner, spec, rollout);
            order = new int[rollout.Capacity];
            needsExpert = manifest.Uses.Any(use => use.ReadsExpert && use != manifest.Act);
            jobs = Schedule();
        }

        public RowBuffer Rollout { get; }

        public bool HasWork => Rollout.Count == Rollout.Capacity && (!needsExpert || runner.Expert.Count > 0);

        public long DroppedSteps { get; private set; }

        /// <summary>Whether the next call begins a minibatch.</summary>
        public bool AtMinibatch => jobs.Current.Use == spec.Updates[0];

        public long Add(IRows step, long previous, bool onPolicy)
        {
            // The rollout's probabilities are computed from the state, so they are right only for what that state sampled.
            if (!onPolicy || Rollout.Count == Rollout.Capacity)
            {
                DroppedSteps++;
                return Row.None;
            }
            return Rollout.Add(step, 0, previous, spec.TimeHorizon);
        }

        public void CountExpertStep()
        {
        }

        public void Work()
        {
            if (jobs.Current.Use == null)
            {
                jobs.MoveNext();
            }
            Job job = jobs.Current;
            last = runner.Run(runner.Feed(job.Use!, job.Size, Rollout, job.First == Row.None ? default : order.AsSpan(job.First, job.Size)));
            jobs.MoveNext();
        }

        public void Restart()
        {
            DroppedSteps += Rollout.Count;
            Rollout.Clear();
            jobs = Schedule();
        }

        private IEnumerator<Job> Schedule()
        {
            while (true)
            {
                ListRows(every: 1);
                foreach (Use use in spec.Prepare)
                {
                    for (int first = 0; first < Rollout.Count; first += runner.BatchSize)
                    {
                        yield return new Job(use, Math.Min(runner.BatchSize, Rollout.Count - first), first);
                        KeepResults(last!, first);
                    }
                }
                estimator.Estimate();

                for (int epoch = 0; epoch < spec.Epochs; epoch++)
                {
                    int starts = ListRows(every: manifest.SequenceLength);
                    new Draws(runner.Seed, Draws.ShuffleStream, runner.NextCall(manifest.Update)).Shuffle(order.AsSpan(0, starts));
                    int size = Math.Min(runner.Units(manifest.Update, runner.BatchSize), starts);
                    for (int first = 0; first + size <= starts; first += size)
                    {
                        foreach (Use use in spec.Updates)
                        {
                            yield return use.TakesSequences == manifest.Update.TakesSequences ? new Job(use, size, first) : new Job(use, runner.BatchSize);
                        }
                    }
                }

                if (spec.Imitation is var (imitate, epochs, batchSize, samples))
                {
                    int rows = Math.Min(runner.Expert.Count, samples == 0 ? int.MaxValue : samples);
                    for (long calls = (long)epochs * Math.Max(1, rows / batchSize); calls > 0; calls--)
                    {
                        yield return new Job(imitate, runner.Units(imitate, batchSize));
                    }
                }
                Rollout.Clear();
                yield return default;
            }
        }

        /// <summary>Puts every so-manyth row of each trajectory in <see cref="order"/>, and counts them.</summary>
        private int ListRows(int every)
        {
            int count = 0;
            for (int row = 0; row < Rollout.Count; row++)
            {
                if (Rollout.Place(row) % every == 0)
                {
                    order[count++] = row;
                }
            }
            return count;
        }

        private void KeepResults(Invocation call, int first)
        {
            for (int column = manifest.Columns.OfStep; column < manifest.Columns.Count && !call.Use.IsUpdate; column++)
            {
                call.Result(manifest.Columns.Name(column))?.Data.CopyTo(Rollout.Values(column), first * manifest.Columns.Width(column));
            }
        }

        /// <summary>A call on the rows from a place in <see cref="order"/>, or on drawn rows. The default is no call.</summary>
        private readonly struct Job
        {
            public Job(Use use, int size, int first = Row.None) => (Use, Size, First) = (use, size, first);

            public Use? Use { get; }

            public int Size { get; }

            public int First { get; }
        }
    }
}
