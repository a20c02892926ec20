namespace Gradpack.Tools
{
    /// <summary>A subcommand.</summary>
    internal interface ICommand
    {
        string Usage { get; }

        void Execute(Options options);
    }
}
