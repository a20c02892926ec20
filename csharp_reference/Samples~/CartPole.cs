using System;

namespace Gradpack.Examples
{
    /// <summary>A pole on a cart (Barto, Sutton and Anderson, 1983), with the constants of Gymnasium's CartPole-v1.</summary>
    internal sealed class CartPole
    {
        private const double Gravity = 9.8, CartMass = 1, PoleMass = 0.1, HalfLength = 0.5, Push = 10, Tick = 0.02;
        private const double TrackEnd = 2.4, FallenAngle = 12 * Math.PI / 180;
        private const int TimeLimit = 500, EvaluationEpisodes = 100;

        private readonly Random random;
        private readonly float[] state = new float[4];
        private double position, speed, angle, spin;
        private int steps;

        public CartPole(int seed) => random = new Random(seed);

        /// <summary>The cart's position and speed, then the pole's angle and spin.</summary>
        public ReadOnlySpan<float> State
        {
            get
            {
                (state[0], state[1], state[2], state[3]) = ((float)position, (float)speed, (float)angle, (float)spin);
                return state;
            }
        }

        /// <summary>How many steps a greedy agent lasts, on average. The most is 500.</summary>
        public static double MeanReturn(Trainer trainer)
        {
            var game = new CartPole(seed: 1_000_000);
            Agent agent = trainer.CreateAgent();
            double total = 0;
            for (int episode = 0; episode < EvaluationEpisodes; episode++)
            {
                game.Reset();
                agent.Reset();
                do
                {
                    agent.Sense(game.State);
                    agent.Act(Policy.Greedy);
                    total++;
                }
                while (game.Step(agent.Choice()) == Ending.None);
            }
            return total / EvaluationEpisodes;
        }

        public ReadOnlySpan<float> Reset()
        {
            (position, speed, angle, spin, steps) = (Nudge(), Nudge(), Nudge(), Nudge(), 0);
            return State;
        }

        /// <summary>Pushes the cart left (0) or right (1).</summary>
        public Ending Step(int direction)
        {
            const double mass = CartMass + PoleMass;
            double sin = Math.Sin(angle), cos = Math.Cos(angle);
            double drive = ((direction == 1 ? Push : -Push) + PoleMass * HalfLength * spin * spin * sin) / mass;
            double turning = (Gravity * sin - cos * drive) / (HalfLength * (4.0 / 3 - PoleMass * cos * cos / mass));
            position += Tick * speed;
            speed += Tick * (drive - PoleMass * HalfLength * turning * cos / mass);
            angle += Tick * spin;
            spin += Tick * turning;
            return Math.Abs(position) > TrackEnd || Math.Abs(angle) > FallenAngle ? Ending.Terminated
                : ++steps == TimeLimit ? Ending.Interrupted
                : Ending.None;
        }

        private double Nudge() => (random.NextDouble() - 0.5) / 10;
    }
}
