# Say it twice
print(inputs["word"] * 2)  # noqa: F821
