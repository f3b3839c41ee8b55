"""The one package that knows old formats. What a release stored is brought up to date on opening.

`records` has the steps from each version of a record to the next. `format_1` and `bundles` keep
the models of 0.1.0 answering as they did, and `splits` and `marks` keep each patient on their
side. `sheets` reads a volume as their models took it. `site_folder` moves a site's files into its
store, `checkpoints` reads a study's tensors, and `simulations` resumes an earlier run.
"""
