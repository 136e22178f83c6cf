---
upgrade:
  - |
    Placeholder
