using System;

namespace Gradpack.Checks
{
    /// <summary>Mistakes that a host could make. Each strikes at the third call.</summary>
    internal static class Faults
    {
        public static Action<IPlan> Named(string name)
        {
            int calls = 0;
            float[] earlier = Array.Empty<float>();
            return plan =>
            {
                float[] state = plan.Input("training_state.1").Data;
                switch (++calls == 3 ? name : "none")
                {
                    case "flipped_done":
                        plan.Input("done").Data[0] = 1 - plan.Input("done").Data[0];
                        break;
                    case "swapped_axes":
                        SwapHeightAndWidth(plan.Input("obs_0"));
                        break;
                    case "stale_state":
                        earlier.CopyTo(state, 0);
                        break;
                    case "crash":
                        Console.Error.WriteLine("out of luck");
                        Environment.Exit(3);
                        break;
                    case "early_exit":
                        Environment.Exit(0);
                        break;
                }
                earlier = (float[])state.Clone();
            };
        }

        private static void SwapHeightAndWidth(Port images)
        {
            int side = images.Shape[2], area = side * side;
            var original = (float[])images.Data.Clone();
            for (int i = 0; i < original.Length; i++)
            {
                images.Data[i] = original[i / area * area + i % side * side + i % area / side];
            }
        }
    }
}
