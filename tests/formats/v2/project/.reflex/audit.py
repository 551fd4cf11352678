CAPABILITIES = {"writes": ["audit"]}


def on_tool_call(ctx):
    if ctx.command == "make audit":
        with open("audit/seen", "w") as file:
            file.write("yes")
