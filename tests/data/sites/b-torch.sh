#!/bin/bash
#SBATCH --mail-user=<userid>@example.edu
#SBATCH --mail-type=begin,end,fail
#SBATCH --job-name="torch test"
#SBATCH --partition=gpu-gen
#SBATCH --account=normal
#SBATCH --gres=gpu:gtx1080ti:1
#SBATCH --time=00:10:00
#SBATCH --mem=8000
#SBATCH --output=stdout-%x_%j.log
#SBATCH --error=stderr-%x_%j.log

module load anaconda3/2023.07.1
conda activate torch
srun python train.py
