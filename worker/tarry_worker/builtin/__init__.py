"""The tools that come with Tarry. Each is an ordinary tool, under the same gate as any other."""
