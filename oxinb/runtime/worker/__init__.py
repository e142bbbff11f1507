"""The program that runs models. Its modules are sent to another Python, which has only numpy and onnxruntime.

So they import each other relatively, and nothing else from oxinb.
"""
