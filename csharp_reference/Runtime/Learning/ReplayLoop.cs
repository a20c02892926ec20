using System;
using Gradpack.Contract;
using Gradpack.Rows;

namespace Gradpack.Learning
{
    /// <summary>Updates on rows drawn with replacement, one for every so many steps.</summary>
    internal sealed class ReplayLoop : ILoop
    {
        private readonly Runner runner;
        private readonly ReplaySpec spec;
        private readonly Use update;
        private readonly Lookahead? lookahead;
        private readonly int expertCapacity;
        private long stepsOwed, requested;

        public ReplayLoop(Runner runner, ReplaySpec spec, RowBuffer buffer, int expertCapacity)
        {
            (this.runner, this.spec, this.expertCapacity) = (runner, spec, expertCapacity);
            update = runner.Manifest.Update;
            lookahead = spec.Lookahead > 1 ? new Lookahead(buffer, runner.Manifest.Columns, spec.Lookahead) : null;
            Pool = new Pool(buffer, lookahead);
        }

        public Pool Pool { get; }

        public bool HasWork => (requested > 0 || stepsOwed >= spec.UpdateEvery) && Holds(1, 1);

        public long DroppedSteps => 0;

        public void Request(long updates) => requested = checked(requested + updates);

        public long Add(IRows step, long previous, bool onPolicy)
        {
            if (!update.ReadsAgent)
            {
                return Row.None;
            }
            long serial = Pool.Observed.Add(step, 0, previous);
            CountStep();
            return serial;
        }

        public void CountExpertStep()
        {
            if (!update.ReadsAgent)
            {
                CountStep();
            }
        }

        public void Work()
        {
            if (lookahead != null)
            {
                lookahead.Gamma = runner.Setting(Names.Gamma);
            }
            runner.Run(runner.Feed(update, runner.Units(update, runner.BatchSize), Pool, default));
            if (requested > 0)
            {
                requested--;
            }
            else
            {
                stepsOwed -= spec.UpdateEvery;
            }
        }

        public void Restart()
        {
        }

        private bool Holds(int agentRows, int expertRows) =>
            (!update.ReadsAgent || Pool.Count >= agentRows) && (!update.ReadsExpert || runner.Expert.Count >= expertRows);

        private void CountStep()
        {
            if (Holds(Math.Min(spec.Warmup, Pool.Observed.Capacity), Math.Min(spec.Warmup, expertCapacity)))
            {
                // A game that learns more slowly than it plays owes at most one buffer's worth.
                stepsOwed = Math.Min(stepsOwed + 1, Math.Max(spec.UpdateEvery, Pool.Observed.Capacity));
            }
        }
    }
}
