"""Jobs: how they are defined, checked and encoded. Nothing here touches a store."""
