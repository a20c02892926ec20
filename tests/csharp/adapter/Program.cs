using System;
using Gradpack;

using IEngine engine = new UnityInferenceEngine(new Unity.InferenceEngine.ModelAsset());
using IPlan plan = engine.Prepare(new[] { "sum" }, _ => 2);
Port x = plan.Input("x"), sum = plan.Output("sum");
plan.Input("y").Data = new[] { 1f, 2f, 3f, 4f };
for (int run = 0; run < 3; run++)
{
    plan.Run();
    (x.Data, sum.Data) = (sum.Data, x.Data);
}
Console.WriteLine(string.Join(" ", engine.ReadConstant("manifest")));
Console.WriteLine(string.Join(" ", sum.Shape));
Console.WriteLine(string.Join(" ", x.Data));
