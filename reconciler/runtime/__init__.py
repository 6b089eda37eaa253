"""Plain asyncio classes that observe, plan and apply."""
